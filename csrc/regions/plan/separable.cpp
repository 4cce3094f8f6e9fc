#include "regions/plan/separable.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// For each multiprocessor: more warps than it holds of this kernel, and enough blocks that uneven ones leave no long
// tail.
constexpr int kEnoughSeparableWarps = 24;
constexpr int kEnoughSeparableBlocks = 32;
// A block finds its boxes once for all its tiles, which beyond this many tiles saves nothing more.
constexpr int kMaxTilesOfBlock = 64;
// If the boxes overflow the block's queue, each tile has to test them all. So in a call with many boxes a block takes
// fewer tiles, and in any call it should expect to fill only a quarter of its queue.
constexpr int kMaxBinnedTilesOfBlock = 16;
constexpr int kQueueMargin = 4;
// All bins of a small box may lie on one tile, which would then finish last. Its warps split such a box, this many
// each.
constexpr int kBinsPerSplit = 16384;
// Without binning, each block decodes the boxes of its image and reads the image index of all others. That is faster
// than the launches that bin them, up to this many boxes, and this many decodes in all blocks together.
constexpr int kMaxDirectBoxes = 4096;
constexpr int64_t kMaxDirectDecodes = 1 << 22;
constexpr int kIndexReadsPerDecode = 8;

}  // namespace

bool can_separate(const Pooling& pooling, c10::ScalarType dtype) {
  const PerAxis<int> bins = pooling.sampling.bins;
  const auto fits = [&](const Strided& tensor) {
    return tensor.offset(0, kSeparableChannels, bins.y, bins.x) <= std::numeric_limits<int>::max();
  };
  const bool built = pooling.is(BinKind::Upright) ? pooling.averages() : has_whole_pixels(pooling.sampling.kind);
  return built && pooling.planes() == 1 && dtype != c10::kDouble && fits(pooling.pooled) &&
         (pooling.averages() || fits(pooling.argmax));
}

SeparablePlan plan_separable(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device,
                             int64_t spare_bytes, Choices& choices) {
  // Several warps split each tile if there are too few tiles to fill the device, or if a box has very many bins.
  const int64_t slices = ceil_div(pooling.channels, kSeparableChannels);
  const int64_t warp_tiles = tile_grid(pooling, kSeparableTile).total(pooling) * slices;
  const int boxes_per_image = ceil_div(pooling.boxes.count, std::max(pooling.images, 1));
  const int64_t bins = pooling.bin_count();
  const int64_t to_fill_device = std::min<int64_t>(
      device.to_fill(kEnoughSeparableWarps) / std::max<int64_t>(warp_tiles, 1), boxes_per_image * bins);
  const int splits = power_of_two_from(std::max(to_fill_device, bins / kBinsPerSplit), kMaxSeparableWarps);

  // Otherwise a block takes many tiles, as long as that leaves enough blocks and its boxes fit in its queue.
  const int warps = splits > 1 ? splits : kMaxSeparableWarps;
  const int64_t for_queue = warp_tiles / slices * (warps * kWarp / kQueueMargin) / std::max(pooling.boxes.count, 1);
  const int64_t wanted = splits > 1 ? 1 : std::min(warp_tiles / device.to_fill(kEnoughSeparableBlocks), for_queue);
  const int most = power_of_two_from(std::max<int64_t>(wanted, warps / splits),
                                     pooling.boxes.count > kMaxDirectBoxes ? kMaxBinnedTilesOfBlock : kMaxTilesOfBlock);
  const PerAxis<int> size = grown_tile(pooling, kSeparableTile, int64_t{most} * kSeparableTile.y * kSeparableTile.x);
  const PerAxis<int> of_block = {size.y / kSeparableTile.y, size.x / kSeparableTile.x};
  const TileGrid grid = tile_grid(pooling, size);
  const int64_t tiles = grid.total(pooling);
  const Items boxes = {pooling.boxes.count, 0};
  SeparablePlan plan = {{grid, boxes},
                        {dtype, of_block, splits},
                        grid_of(tiles * slices),
                        std::min(warps, splits * of_block.y * of_block.x) * kWarp};
  plan.shared_bytes = plan.threads * kQueuedBoxBytes + plan.threads / kWarp * kSeparableWarpBytes;

  const int64_t decodes = int64_t{plan.blocks} * (boxes_per_image + boxes.count / kIndexReadsPerDecode);
  const bool many = tiles > 1 && (boxes.count > kMaxDirectBoxes || decodes > kMaxDirectDecodes);
  choices.start_line("schedule");
  const auto schedule = choices.pick<ScheduleKind>({
      {ScheduleKind::Binned, "binned", can_bin(boxes, tiles), many, "there are many boxes or blocks"},
      {ScheduleKind::Direct, "direct", true, true, "each block can test all boxes"},
  });
  if (schedule == ScheduleKind::Binned) {
    plan.lists = plan_tile_lists(pooling, grid, boxes, device, spare_bytes);
  }
  return plan;
}

}  // namespace roi_ops::select
