// Pasting masks on the CPU, and its gradient. Both are separable, and their loops along a row of the image vectorize.
#include <algorithm>
#include <utility>
#include <vector>

#include "core/cpu/tasks.h"
#include "core/dtype.h"
#include "paste/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Rows of a mask, resized to some columns of the image. Neighbouring rows of the image read the same two.
template <class T>
class ResizedRows {
 public:
  void restart(const PasteAxis<T>& axis, Range columns) {
    taps_.resize(columns.size());
    for (int x = columns.begin; x < columns.end; ++x) {
      taps_[x - columns.begin] = axis.taps(x);
    }
    values_.assign(3 * taps_.size(), 0);
    held_[0] = held_[1] = -1;
  }

  // Zeros for a weight of 0, whose row is not read.
  template <class S>
  const T* get(const S* mask, const Strided& strides, int row, T weight) {
    if (weight == 0) {
      return values_.data() + 2 * taps_.size();
    }
    T* values = values_.data() + row % 2 * taps_.size();
    if (std::exchange(held_[row % 2], row) != row) {
      std::transform(taps_.begin(), taps_.end(), values, [&](const PasteTaps<T>& taps) {
        return taps.blend([&](int cell) { return static_cast<T>(mask[strides.offset(0, 0, row, cell)]); });
      });
    }
    return values;
  }

 private:
  std::vector<PasteTaps<T>> taps_;
  std::vector<T> values_;  // an even row, an odd one, and zeros
  int held_[2] = {};
};

template <class S, class Out, class T = Compute<S>>
void paste_tiles(const PasteCall& call, const PasteTiling& tiling) {
  const auto threshold = static_cast<T>(call.threshold);
  // Threads work far apart, or they would queue for the same fresh page.
  parallel_for(call.planes() * tiling.per_plane(), 1, [&](int64_t begin, int64_t end) {
    ResizedRows<T> resized;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t plane = task / tiling.per_plane();
      const int64_t index = task % tiling.per_plane();
      const auto row = static_cast<int>(plane / call.channels);
      const PerAxis<Range> tile = tiling.pixels(call.image_size, static_cast<int>(index / tiling.tiles.x),
                                                static_cast<int>(index % tiling.tiles.x));
      const PasteBox<T> box = paste_box<T>(call, row);
      Out* image = call.images.at<Out>(row, plane % call.channels, 0, 0);
      std::fill_n(image + tile.y.begin * call.images.row + tile.x.begin, int64_t{tile.y.size()} * tile.x.size(),
                  pasted_value<Out, S>(box.finite ? T(0) : T(NAN), threshold));
      const PerAxis<Range> own = {tile.y & box.axes.y.pixels, tile.x & box.axes.x.pixels};
      if (own.y.empty() || own.x.empty()) {
        continue;
      }
      const S* mask = call.masks.at<const S>(row, plane % call.channels, 0, 0);
      resized.restart(box.axes.x, own.x);
      for (int y = own.y.begin; y < own.y.end; ++y) {
        const PasteTaps<T> taps = box.axes.y.taps(y);
        const T* upper = resized.get(mask, call.masks, taps.low, taps.weights[0]);
        const T* lower = resized.get(mask, call.masks, taps.low + 1, taps.weights[1]);
        std::transform(upper, upper + own.x.size(), lower, image + y * call.images.row + own.x.begin,
                       [taps, threshold](T a, T b) {
                         return pasted_value<Out, S>(taps.weights[0] * a + taps.weights[1] * b, threshold);
                       });
      }
    }
  });
}

constexpr int kColumnsAtOnce = 1024;

// Sums down the columns of the image, and then shares each sum out between its two cells. The sums grow with the box,
// so they are float64.
template <class S, class T>
void gather_mask_row(const PasteCall& call, const PasteBox<T>& box, const S* image, int cell,
                     std::vector<double>& totals) {
  const Range rows = box.axes.y.pixels_reading({cell, cell + 1});
  const int64_t step = call.images.column;
  for (Range rest = box.axes.x.pixels; !rest.empty() && !rows.empty(); rest.begin += kColumnsAtOnce) {
    const int count = lesser(rest.size(), kColumnsAtOnce);
    double sums[kColumnsAtOnce];
    std::fill_n(sums, count, 0);
    for (int y = rows.begin; y < rows.end; ++y) {
      const double weight = box.axes.y.taps(y).weight_on(cell);
      const S* values = image + call.images.offset(0, 0, y, rest.begin);
      for (int k = 0; k < (weight != 0 ? count : 0); ++k) {
        sums[k] += weight * static_cast<T>(values[k * step]);
      }
    }
    for (int k = 0; k < count; ++k) {
      const PasteTaps<T> taps = box.axes.x.taps(rest.begin + k);
      for (int tap = 0; tap < 2; ++tap) {
        if (taps.weights[tap] != 0) {
          totals[taps.low + tap] += taps.weights[tap] * sums[k];
        }
      }
    }
  }
}

template <class S, class T = Compute<S>>
void gather_masks(const PasteCall& call) {
  run_tasks<std::vector<double>>(call.planes() * call.mask_size.y, [&](int64_t task, std::vector<double>& totals) {
    const int64_t plane = task / call.mask_size.y;
    const auto cell = static_cast<int>(task % call.mask_size.y);
    const auto row = static_cast<int>(plane / call.channels);
    totals.assign(call.mask_size.x, 0);
    gather_mask_row(call, paste_box<T>(call, row), call.images.at<const S>(row, plane % call.channels, 0, 0), cell,
                    totals);
    std::transform(totals.begin(), totals.end(), call.masks.at<S>(row, plane % call.channels, cell, 0),
                   [](double total) { return static_cast<S>(static_cast<T>(total)); });
  });
}

}  // namespace

void paste(const PasteCall& call, const select::PastePlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    call.has_threshold ? paste_tiles<S, bool>(call, plan.tiling) : paste_tiles<S, S>(call, plan.tiling);
  });
}

void paste_backward(const PasteCall& call, const select::PlainPlan& /*plan*/, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) { gather_masks<decltype(stored)>(call); });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
