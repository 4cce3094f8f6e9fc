#include "regions/plan/separable.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int kEnoughSeparableWarps = 3072;   // more than an H100 holds of these kernels
constexpr int kEnoughSeparableBlocks = 4096;  // so that uneven boxes leave no long tail
constexpr int kMaxTilesOfBlock = 64;          // beyond which its search for boxes no longer shows
constexpr int kMaxListedTilesOfBlock = 16;    // many large boxes overflow the queue, and then each tile tests them all
constexpr int kQueueMargin = 4;               // for boxes that crowd, or lie on several blocks
constexpr int kBinsPerSplit = 16384;          // all of a small box may lie on one tile, which then finishes last
// Without lists each block decodes the boxes of its image, and reads the image index of the others. Up to so many boxes
// in a block, and in all blocks together, that takes less time than the launches that make the lists.
constexpr int kMaxUnlistedBoxes = 4096;
constexpr int64_t kMaxUnlistedDecodes = 1 << 22;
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

SeparablePlan plan_separable(const Pooling& pooling, c10::ScalarType dtype, int64_t spare_bytes) {
  const int64_t slices = ceil_div(pooling.channels, kSeparableChannels);
  const int64_t warp_tiles = tile_grid(pooling, kSeparableTile).total(pooling) * slices;
  const int boxes_per_image = ceil_div(pooling.boxes.count, std::max(pooling.images, 1));
  const int64_t bins = pooling.bin_count();
  const int64_t to_fill_device =
      std::min<int64_t>(kEnoughSeparableWarps / std::max<int64_t>(warp_tiles, 1), boxes_per_image * bins);
  const int splits = power_of_two_from(std::max(to_fill_device, bins / kBinsPerSplit), kMaxSeparableWarps);

  // A block takes many tiles, to repay its search for boxes, but not so many that the boxes overflow its queue.
  const int warps = splits > 1 ? splits : kMaxSeparableWarps;
  const int64_t for_queue = warp_tiles / slices * (warps * kWarp / kQueueMargin) / std::max(pooling.boxes.count, 1);
  const int64_t wanted = splits > 1 ? 1 : std::min(warp_tiles / kEnoughSeparableBlocks, for_queue);
  const int most =
      power_of_two_from(std::max<int64_t>(wanted, warps / splits),
                        pooling.boxes.count > kMaxUnlistedBoxes ? kMaxListedTilesOfBlock : kMaxTilesOfBlock);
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
  if (tiles > 1 && (boxes.count > kMaxUnlistedBoxes || decodes > kMaxUnlistedDecodes)) {
    // The boxes are inputs too, and add to the allowance.
    plan.lists = plan_tile_lists(pooling, grid, boxes, spare_bytes + int64_t{16} * boxes.count);
  }
  return plan;
}

}  // namespace roi_ops::select
