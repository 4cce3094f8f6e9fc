// Box IoU on the CPU. Vectors run across the second boxes. For rotated ones they only compare the hulls, and the few
// pairs that meet are then computed one by one.
#include "core/cpu/tasks.h"
#include "iou/lanes.h"
#include "iou/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// The second boxes of a tile.
template <class Box, class T = typename Box::Value>
struct Columns {
  static constexpr int kLanes = BoxLanes<T>::kCount;

  Box boxes[select::kIouThreads];
  BoxLanes<T> lanes[select::kIouThreads / kLanes];

  void load(const IouCall& call, int64_t image, Range columns) {
    for (int k = 0; k < columns.size(); ++k) {
      boxes[k] = load_box<Box>(call.second, call.format, image, columns.begin + k);
      lanes[k / kLanes].set(k % kLanes, boxes[k]);
    }
  }

  template <class Result>
  void write_row(const Box& first, bool over_first, int count, Result* result) const {
    using Results [[gnu::vector_size(kLanes * sizeof(Result))]] = Result;
    const BoxLanes<T> repeated(first);
    for (int k = 0; k < count; k += kLanes) {
      const auto& second = lanes[k / kLanes].boxes;
      const auto overlaps = Box::kRotated ? iou_apart(repeated.boxes, second) : iou(repeated.boxes, second, over_first);
      const auto values = __builtin_convertvector(overlaps, Results);
      const int width = lesser(kLanes, count - k);
      width == kLanes ? std::memcpy(result + k, &values, sizeof(values))
                      : std::memcpy(result + k, &values, width * sizeof(Result));
      if (Box::kRotated && any_lane(hulls_meet(repeated.boxes, second))) {
        for (int column = k; column < k + width; ++column) {
          result[column] = iou(first, boxes[column], over_first);
        }
      }
    }
  }
};

template <class Box, class Result>
void compute_tiles(const IouCall& call, const select::IouPlan& plan) {
  run_tasks<Columns<Box>>(call.images * plan.tasks(), [&](int64_t task, Columns<Box>& tile) {
    const int64_t image = task / plan.tasks();
    task %= plan.tasks();
    auto* result = static_cast<Result*>(call.result) + image * call.first.count * call.second.count;
    const int top = static_cast<int>(task / plan.tiles.x) * plan.tile.y;
    const int left = static_cast<int>(task % plan.tiles.x) * plan.tile.x;
    const Range columns = {left, lesser(left + plan.tile.x, call.second.count)};
    if (!call.aligned) {
      tile.load(call, image, columns);
    }
    for (int64_t row = top; row < lesser(top + plan.tile.y, call.first.count); ++row) {
      const Box first = load_box<Box>(call.first, call.format, image, row);
      if (call.aligned) {
        result[row] = iou(first, load_box<Box>(call.second, call.format, 0, row), call.over_first);
      } else {
        tile.write_row(first, call.over_first, columns.size(), result + row * call.second.count + left);
      }
    }
  });
}

}  // namespace

void box_iou(const IouCall& call, const select::IouPlan& plan, c10::ScalarType dtype) {
  with_iou_types(dtype == c10::kDouble, call,
                 [&](auto box, auto result) { compute_tiles<decltype(box), decltype(result)>(call, plan); });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
