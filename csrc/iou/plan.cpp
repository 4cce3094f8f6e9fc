#include "iou/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int kEnoughIouBlocks = 2;  // for each multiprocessor

IouPlan with_iou_tile(const IouCall& call, PerAxis<int> tile, Choices& choices) {
  choices.record(call.aligned ? "aligned" : "pairwise");
  const int64_t rows = call.first.count;
  if (call.aligned) {
    return {is_serial(4 * rows, rows), {kIouThreads, 1}, {ceil_div(call.first.count, kIouThreads), 1}};
  }
  return {is_serial(0, rows * call.second.count),
          tile,
          {ceil_div(call.first.count, tile.y), ceil_div(call.second.count, tile.x)}};
}

}  // namespace

IouPlan cuda_iou(const IouCall& call, c10::ScalarType /*dtype*/, const CudaFacts& device, Choices& choices) {
  const int columns = power_of_two_from(call.second.count, kIouThreads);
  const int64_t pairs = std::clamp<int64_t>(
      int64_t{call.first.count} * call.second.count / device.to_fill(kEnoughIouBlocks), kIouThreads, kMaxIouTile);
  return with_iou_tile(call, {std::min(static_cast<int>(pairs) / columns, kIouThreads), columns}, choices);
}

IouPlan cpu_iou(const IouCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/, Choices& choices) {
  return with_iou_tile(call, {kIouThreads, kIouThreads}, choices);
}

}  // namespace roi_ops::select
