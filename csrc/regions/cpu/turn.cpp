// Turning orientation channels on the CPU. A piece of a box is copied to a buffer in which its channels lie together.
// There a vector loads its sources twice, with and without the wrap of the cyclic shift, and blends them.
#include <vector>

#include "core/cpu/copy.h"
#include "core/cpu/threads.h"
#include "regions/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Vectors reach a period to either side of `input`, and past the end of both.
template <class T>
void turn_groups(const Turn<T>& turn, const T* input, T* result, int count) {
  using Int = LaneInt<T>;
  Int first_places[kLanes<T>];
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    first_places[lane] = lane % turn.period;
  }
  const Vec<Int> period(turn.period);
  const Vec<Int> advance(kLanes<T> % turn.period);
  Vec<Int> places = Vec<Int>::loadu(first_places);
  for (int index = 0; index < count; index += kLanes<T>) {
    const auto term = [&](int k) C10_ALWAYS_INLINE_ATTRIBUTE {
      const T* source = input + index + turn.shifts[k];
      const Vec<Int> stays = places < Vec<Int>(turn.period - turn.shifts[k]);
      return Vec<T>(turn.weights[k]) *
             Vec<T>::blendv(load_lanes(source - turn.period), load_lanes(source), at::vec::cast<T>(stays));
    };
    store_lanes(result + index, term(0) + term(1));
    places = places + advance;
    places = places - (period & (places >= period));
  }
}

template <class S>
Matrix<S> matrix_at(const BinTensor& tensor, int row, int channel, int bin) {
  return {tensor.at<S>(row, channel, bin), tensor.bin, tensor.channel};
}

template <class From, class To, class T = Compute<From>>
void turn_boxes(const TurnCall& call, const select::TurnPlan& plan) {
  const int period = call.orientations.count;
  const int64_t bin_pieces = ceil_div(call.bins, plan.piece_bins);
  parallel_for(call.boxes.count * bin_pieces, 1, [&](int64_t begin, int64_t end) {
    std::vector<T> turned(plan.piece_channels * plan.piece_bins + kLanes<T>);
    std::vector<T> padded(turned.size() + 2 * period);
    T* values = padded.data() + period;
    for (int64_t task = begin; task < end; ++task) {
      const auto row = static_cast<int>(task / bin_pieces);
      const int bin = static_cast<int>(task % bin_pieces) * plan.piece_bins;
      const int bins = std::min(plan.piece_bins, call.bins - bin);
      const Turn<T> turn = turn_of_box<T>(call, row);
      for (int first = 0; first < call.channels; first += plan.piece_channels) {
        const int width = std::min(plan.piece_channels, call.channels - first);
        copy_matrix(matrix_at<From>(call.input, row, first, bin), Matrix<T>{values, width, 1}, bins, width);
        turn_groups(turn, values, turned.data(), bins * width);
        copy_matrix(Matrix<T>{turned.data(), width, 1}, matrix_at<To>(call.result, row, first, bin), bins, width);
      }
    }
  });
}

}  // namespace

void turn_channels(const TurnCall& call, const select::TurnPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    call.pass.transposed ? turn_boxes<S, Compute<S>>(call, plan) : turn_boxes<Compute<S>, S>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
