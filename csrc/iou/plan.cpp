#include "iou/plan.h"

#include <algorithm>

#include "core/serial.h"

namespace roi_ops::select {
namespace {

constexpr int kEnoughIouBlocks = 256;  // about two for each multiprocessor of an H100

IouPlan with_iou_tile(const IouCall& call, PerAxis<int> tile) {
  const int64_t rows = call.first.count;
  if (call.aligned) {
    return {IouKernel::Aligned,
            "each box has one partner",
            is_serial(4 * rows, rows),
            {kIouThreads, 1},
            {ceil_div(call.first.count, kIouThreads), 1}};
  }
  return {IouKernel::Pairwise,
          "each box meets all of the others",
          is_serial(0, rows * call.second.count),
          tile,
          {ceil_div(call.first.count, tile.y), ceil_div(call.second.count, tile.x)}};
}

}  // namespace

IouPlan cuda_iou(const IouCall& call, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  const int columns = power_of_two_from(call.second.count, kIouThreads);
  const int64_t pairs =
      std::clamp<int64_t>(int64_t{call.first.count} * call.second.count / kEnoughIouBlocks, kIouThreads, kMaxIouTile);
  return with_iou_tile(call, {std::min(static_cast<int>(pairs) / columns, kIouThreads), columns});
}

IouPlan cpu_iou(const IouCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  return with_iou_tile(call, {kIouThreads, kIouThreads});
}

}  // namespace roi_ops::select
