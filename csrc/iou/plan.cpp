#include "iou/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int kEnoughIouBlocks = 2;  // for each multiprocessor

IouPlan with_iou_tile(const IouCall& call, PerAxis<int> tile, Choices& choices) {
  choices.record(call.aligned ? "aligned" : "pairwise");
  const int64_t rows = int64_t{call.images} * call.first.count;
  if (call.aligned) {
    return {is_serial(4 * rows, rows), {kIouThreads, 1}, {ceil_div(call.first.count, kIouThreads), 1}};
  }
  return {is_serial(0, rows * call.second.count),
          tile,
          {ceil_div(call.first.count, tile.y), ceil_div(call.second.count, tile.x)}};
}

// The CPU's does not follow its threads, or the bits would.
constexpr int kEnoughCpuIouSums = 64;
constexpr int kEnoughCudaIouSums = 4;  // for each multiprocessor

// The other set is shared out only until there are `enough` tasks, which bounds the memory of the partial sums.
template <class TileOf>
IouGradientPlan plan_iou_sums(const IouCall& call, int enough, Choices& choices, TileOf tile_of) {
  const auto plan_side = [&](int own, int others) {
    const int tile = tile_of(own, others);
    const int tiles = ceil_div(own, tile);
    const int shares = std::max(enough / tiles / call.images, 1);
    const int share = ceil_div(ceil_div(others, shares), kIouThreads) * kIouThreads;
    return IouSumPlan{tile, tiles, share, ceil_div(others, share)};
  };
  return {with_iou_tile(call, {kIouThreads, kIouThreads}, choices).serial,
          {plan_side(call.first.count, call.second.count), plan_side(call.second.count, call.first.count)}};
}

}  // namespace

IouPlan cuda_iou(const IouCall& call, c10::ScalarType /*dtype*/, const CudaFacts& device, Choices& choices) {
  const int columns = power_of_two_from(call.second.count, kIouThreads);
  const int64_t pairs = std::clamp<int64_t>(
      int64_t{call.images} * call.first.count * call.second.count / device.to_fill(kEnoughIouBlocks), kIouThreads,
      kMaxIouTile);
  return with_iou_tile(call, {std::min(static_cast<int>(pairs) / columns, kIouThreads), columns}, choices);
}

IouPlan cpu_iou(const IouCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/, Choices& choices) {
  return with_iou_tile(call, {kIouThreads, kIouThreads}, choices);
}

IouGradientPlan cuda_iou_gradient(const IouGradientCall& call, c10::ScalarType /*dtype*/, const CudaFacts& device,
                                  Choices& choices) {
  // The threads of a box take about a warp's worth of others each, and a warp reads neighbouring gradients.
  return plan_iou_sums(call.forward, device.to_fill(kEnoughCudaIouSums), choices, [](int own, int others) {
    return power_of_two_from(own, kIouThreads / power_of_two_from(others / kWarp, kIouThreads / kWarp));
  });
}

IouGradientPlan cpu_iou_gradient(const IouGradientCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/,
                                 Choices& choices) {
  return plan_iou_sums(call.forward, kEnoughCpuIouSums, choices, [](int, int) { return kCpuIouSumTile; });
}

}  // namespace roi_ops::select
