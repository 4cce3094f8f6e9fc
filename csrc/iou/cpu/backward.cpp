// The gradient of box IoU on the CPU. Vectors run across the boxes that get it, and sums are float64. For rotated boxes
// the vectors only compare the hulls, as in the forward pass.
#include <vector>

#include "core/cpu/tasks.h"
#include "iou/lanes.h"
#include "iou/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class Box, class Result, class T = typename Box::Value>
struct TileSums {
  static constexpr int kLanes = BoxLanes<T>::kCount;
  static constexpr int kSize = select::kCpuIouSumTile;

  Box boxes[kSize];
  BoxLanes<T> lanes[kSize / kLanes];
  double sums[kBoxColumns<Box>][kSize];
  int count;

  void restart(const IouCall& call, const IouSide& side, int64_t image, Range rows) {
    count = rows.size();
    for (int k = 0; k < ceil_div(count, kLanes) * kLanes; ++k) {
      boxes[k] = k < count ? load_box<Box>(side.own, call.format, image, rows.begin + k) : empty_box<Box>();
      lanes[k / kLanes].set(k % kLanes, boxes[k]);
    }
    std::memset(sums, 0, sizeof(sums));
  }

  // `gradient` is that of the pair with the tile's first box.
  void add(const IouCall& call, const IouSide& side, const Box& other, const Result* gradient) {
    const BoxLanes<T> repeated(other);
    for (int first = 0; first < count; first += kLanes) {
      const auto& own = lanes[first / kLanes].boxes;
      const auto meet = hulls_meet(own, repeated.boxes);
      if (!any_lane(meet)) {
        continue;
      }
      typename BoxLanes<T>::Vector incoming = {};
      for (int k = 0; k < lesser(kLanes, count - first); ++k) {
        incoming[k] = gradient[(first + k) * side.own_stride];
      }
      if constexpr (Box::kRotated) {
        for (int k = 0; k < kLanes; ++k) {
          if (const T shared = meet[k] != 0 ? shared_area(boxes[first + k], other) : 0; shared > 0) {
            add_slopes<1>(first + k, iou_slopes(call, side.is_first, boxes[first + k], other, shared, T{incoming[k]}));
          }
        }
      } else {
        add_slopes<kLanes>(
            first, iou_slopes(call, side.is_first, own, repeated.boxes, intersection(own, repeated.boxes), incoming));
      }
    }
  }

  template <int Count, class V>
  ROI_OPS_INLINE void add_slopes(int first, const BoxSlopes<V>& slopes) {
    for (int column = 0; column < kBoxColumns<Box>; ++column) {
      T values[Count];
      std::memcpy(values, &slopes.values[column], sizeof(values));
      for (int k = 0; k < Count; ++k) {
        sums[column][first + k] += values[k];
      }
    }
  }

  template <class Sum>
  void write(Sum* to) const {
    for (int k = 0; k < count * kBoxColumns<Box>; ++k) {
      to[k] = static_cast<Sum>(sums[k % kBoxColumns<Box>][k / kBoxColumns<Box>]);
    }
  }
};

template <class Box, class Result, class T = typename Box::Value>
void sum_side(const IouGradientCall& call, const IouSide& side, const select::IouSumPlan& plan) {
  const int64_t tiles = int64_t{call.forward.images} * plan.tiles;
  const int64_t elements = int64_t{call.forward.images} * side.own.count * kBoxColumns<Box>;
  std::vector<double> partial(plan.shares > 1 ? plan.shares * elements : 0);
  T* result = static_cast<T*>(side.result);
  run_tasks<TileSums<Box, Result>>(tiles * plan.shares, [&](int64_t task, TileSums<Box, Result>& tile) {
    const auto share = static_cast<int>(task / tiles);
    const int64_t image = task % tiles / plan.tiles;
    const int first = static_cast<int>(task % plan.tiles) * plan.tile;
    tile.restart(call.forward, side, image, {first, lesser(first + plan.tile, side.own.count)});
    const Result* gradient =
        static_cast<const Result*>(call.gradient) + (image * call.image_stride + first * side.own_stride);
    for (int row = share * plan.share; row < lesser((share + 1) * plan.share, side.others.count); ++row) {
      tile.add(call.forward, side, load_box<Box>(side.others, call.forward.format, image, row),
               gradient + row * side.other_stride);
    }
    const int64_t place = (image * side.own.count + first) * kBoxColumns<Box>;
    plan.shares > 1 ? tile.write(partial.data() + (share * elements + place)) : tile.write(result + place);
  });
  for (int64_t k = 0; plan.shares > 1 && k < elements; ++k) {
    double sum = 0;
    for (int share = 0; share < plan.shares; ++share) {
      sum += partial[share * elements + k];
    }
    result[k] = static_cast<T>(sum);
  }
}

}  // namespace

void box_iou_gradient(const IouGradientCall& call, const select::IouGradientPlan& plan, c10::ScalarType dtype) {
  with_iou_types(dtype == c10::kDouble, call.forward, [&](auto box, auto result) {
    using Box = decltype(box);
    using Result = decltype(result);
    if (call.forward.aligned) {
      parallel_each(call.forward.first.count, select::kIouThreads,
                    [&](int64_t row) { write_aligned_gradient<Box, Result>(call, row); });
      return;
    }
    for (int side = 0; side < 2; ++side) {
      if (call.sides[side].result != nullptr) {
        sum_side<Box, Result>(call, call.sides[side], plan.sides[side]);
      }
    }
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
