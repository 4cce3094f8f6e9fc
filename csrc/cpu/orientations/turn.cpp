// Turning orientation channels on the CPU. A vector loads its sources twice, with and without the wrap of the cyclic
// shift, and blends them.
#include <numeric>

#include "common/blocked_sum.h"
#include "cpu/common/entry_points.h"
#include "cpu/common/vector.h"
#include "cpu/threads.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Calls visit(index, value) for each element of a box, where the value is a vector or a number.
template <class S, class Visit, class T = Compute<S>>
ROI_OPS_INLINE void for_each_turned(const TurnCall& call, int row, const Visit& visit) {
  using Int = LaneInt<T>;
  const Turn<T> turn = turn_of_box<T>(call, row);
  const int64_t period = turn.period;
  const auto* input = static_cast<const S*>(call.input);
  int64_t index = row * call.box_elements;
  const int64_t end = index + call.box_elements;
  const auto singly_until = [&](int64_t stop) {
    for (int64_t place = index % period; index < stop; ++index, place = place + 1 < period ? place + 1 : 0) {
      const auto term = [&](int k) { return turn.weights[k] * static_cast<T>(input[index + turn.distance(k, place)]); };
      visit(index, term(0) + term(1));
    }
  };
  // Vectors reach a period to either side, which must lie within the tensor.
  singly_until(period <= kMaxCount ? std::min(period, end) : end);
  const int64_t last = std::min(end, call.boxes.count * call.box_elements - period) - kLanes<T>;
  if (index <= last) {
    Int first_places[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      first_places[lane] = static_cast<Int>((index + lane) % period);
    }
    const Vec<Int> periods(static_cast<Int>(period));
    const Vec<Int> advance(static_cast<Int>(kLanes<T> % period));
    for (Vec<Int> places = Vec<Int>::loadu(first_places); index <= last; index += kLanes<T>) {
      const auto term = [&](int k) C10_ALWAYS_INLINE_ATTRIBUTE {
        const S* source = input + index + turn.shifts[k];
        const Vec<Int> stays = places < Vec<Int>(static_cast<Int>(period - turn.shifts[k]));
        return Vec<T>(turn.weights[k]) *
               Vec<T>::blendv(load_lanes(source - period), load_lanes(source), at::vec::cast<T>(stays));
      };
      visit(index, term(0) + term(1));
      places = places + advance;
      places = places - (periods & (places >= periods));
    }
  }
  singly_until(end);
}

template <class S, class T = Compute<S>>
void turn_box(const TurnCall& call, int row) {
  auto* result = static_cast<S*>(call.result);
  for_each_turned<S>(call, row, [result](int64_t index, auto value) C10_ALWAYS_INLINE_ATTRIBUTE {
    if constexpr (std::is_same_v<decltype(value), T>) {
      result[index] = static_cast<S>(value);
    } else {
      store_lanes(result + index, value);
    }
  });
}

template <class S, class T = Compute<S>>
void find_angle_gradient(const TurnCall& call, int row) {
  const auto* gradient = static_cast<const S*>(call.factor);
  double sum = 0;
  Vec<T> sums(0);
  BlockTotals<kLanes<T>> totals;
  BlockedSums<T, kLanes<T>> blocks(totals);
  for_each_turned<S>(call, row, [&](int64_t index, auto value) C10_ALWAYS_INLINE_ATTRIBUTE {
    if constexpr (std::is_same_v<decltype(value), T>) {
      sum += value * static_cast<T>(gradient[index]);
    } else {
      sums = at::vec::fmadd(value, load_lanes(gradient + index), sums);
      blocks.count(&sums);
    }
  });
  blocks.finish(&sums);
  T lanes[kLanes<T>];
  sums.store(lanes);
  store_angle_gradient<T>(call, row, std::accumulate(lanes, lanes + kLanes<T>, sum));
}

}  // namespace

void turn_channels(const TurnCall& call, const select::TurnPlan& /*plan*/, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    parallel_for(call.boxes.count, 1, [&](int64_t begin, int64_t end) {
      for (auto row = static_cast<int>(begin); row < end; ++row) {
        call.pass == TurnPass::Gradient ? find_angle_gradient<S>(call, row) : turn_box<S>(call, row);
      }
    });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
