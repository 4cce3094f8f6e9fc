#include "regions/plan/schedule.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// Up to here a warp can test all boxes at once and sum all their bins, sooner than two more kernels would start.
constexpr int kMaxUnscheduledBoxes = kWarp;
constexpr int kMaxUnscheduledBins = 512;

// Fewer contributions than two rounds of its lanes do not repay the partial sums of a block.
constexpr int kMinSplitRounds = 2;
// Once there are more splits than this, the device is busy anyway, and they grow to twice their least size.
constexpr int kEnoughSplits = 8192;
constexpr int kMaxSplitsInAll = 1 << 16;
constexpr int kBinsCutByTiles = 3;  // about how many of a box's bins along an axis touch two tiles
// The list of splits is so many times as long as that estimate. Parts of deformable boxes touch more tiles.
constexpr int kSplitRoom = 2;
constexpr int kListedSplitRoom = 4;
constexpr int kArrayAlignment = 128;

// Without lists, each image of each map reads all boxes, and each tile those of its image. Beyond these counts that
// takes longer than the lists.
constexpr int kMaxSortedGroups = 512;
constexpr int64_t kMaxSortedReads = 1 << 22;
constexpr int kMaxSortedBoxesPerImage = 4096;
// A list serves a coarser tile, with about so many items. An item is listed many times if that tile is small.
constexpr int kItemsPerList = 128;
constexpr int kMinBoxListPixels = 1024;
constexpr int kMinPartListPixels = 64;
// Lists that have no room for footprints also do without splits, so the tiles must fill the device. They pay where a
// tile would otherwise try so many bins of a deformable box, or all boxes.
constexpr int kMinUnsplitTiles = 2048;
constexpr int kMinUnsplitBins = 256;

// The lists have no capacity if sorting the boxes does as well, or if they do not fit.
TileListPlan plan_lists(const Pooling& pooling, Items items, PerAxis<int> block_tile, int least_part_pixels,
                        int64_t bytes) {
  const int64_t groups = int64_t{pooling.images} * pooling.map_count;
  const bool wanted = items.parts > 0 || groups > kMaxSortedGroups || groups * items.count > kMaxSortedReads ||
                      items.count > int64_t{kMaxSortedBoxesPerImage} * pooling.images;
  if (!wanted || pooling.images == 0) {
    return {};
  }
  const int64_t area = std::max<int64_t>(pooling.map_pixels() * kItemsPerList / items.count,
                                         items.parts > 0 ? least_part_pixels : kMinBoxListPixels);
  return plan_tile_lists(pooling, tile_grid(pooling, grown_tile(pooling, block_tile, area)), items, bytes);
}

// Plans lists of the parts of deformable boxes if they fit, or else of the boxes.
bool lists_take_all_room(const Pooling& pooling, int64_t spare_bytes, CudaBackwardPlan& plan) {
  constexpr int64_t kFootprintBytes = sizeof(Footprint);
  for (const Items items : {items_of(pooling), Items{pooling.boxes.count, 0}}) {
    // The footprints of parts are found from a table of offsets.
    const int64_t beside_footprints =
        items.parts > 0 && pooling.has_curves() ? 0 : spare_bytes / 2 - kFootprintBytes * items.count;
    plan.lists = plan_lists(pooling, items, plan.grid.size, kMinPartListPixels, beside_footprints);
    if (plan.lists.capacity / 2 < items.count && plan.grid.total(pooling) >= kMinUnsplitTiles &&
        (items.parts == 0 || pooling.bin_count() >= kMinUnsplitBins)) {
      // They also get the bytes that any other schedule takes for each box.
      const TileListPlan alone = plan_lists(pooling, items, plan.grid.size, kMinBoxListPixels,
                                            spare_bytes + kFootprintBytes * pooling.boxes.count);
      if (alone.capacity > plan.lists.capacity) {
        plan.lists = alone;
        return true;
      }
    }
    if (plan.lists.capacity > 0) {
      break;
    }
  }
  return false;
}

}  // namespace

bool too_small_to_schedule(const Pooling& pooling) {
  return pooling.boxes.count <= kMaxUnscheduledBoxes &&
         pooling.boxes.count * pooling.bin_count() <= kMaxUnscheduledBins;
}

void plan_schedule(const Pooling& pooling, int element_size, int64_t spare_bytes, CudaBackwardPlan& plan) {
  const AccumulatorShape shape = shape_of(plan.accumulator, element_size);
  const int64_t boxes = pooling.boxes.count;
  const int64_t groups = int64_t{pooling.images} * pooling.map_count;
  const int64_t tiles = plan.grid.total(pooling);
  const auto fits = [&](int64_t count, size_t size, int quarters) {
    return count * static_cast<int64_t>(size) <= spare_bytes / 4 * quarters;
  };
  if (too_small_to_schedule(pooling) || lists_take_all_room(pooling, spare_bytes, plan)) {
    return;
  }
  const bool listed = plan.lists.capacity > 0;
  if (!listed && groups > kWarp && !fits(groups, sizeof(BoxGroup), 1)) {
    return;
  }
  spare_bytes -= plan.lists.bytes;
  ScheduleLayout& layout = plan.layout;
  const auto place = [&layout](int64_t& offset, int64_t count, size_t size) {
    offset = count > 0 ? layout.bytes : ScheduleLayout::kAbsent;
    layout.bytes += ceil_div<int64_t>(count * static_cast<int64_t>(size), kArrayAlignment) * kArrayAlignment;
  };
  const size_t box_size = element_size == sizeof(double) ? sizeof(Box<double>) : sizeof(Box<float>);
  if (!listed) {
    fits(boxes, box_size, 1) ? place(layout.boxes, boxes, box_size) : place(layout.rows, boxes, sizeof(int));
    place(layout.groups, groups, sizeof(BoxGroup));
  }
  place(layout.footprints, listed ? plan.lists.items.count : boxes, sizeof(Footprint));
  place(layout.totals, 1, sizeof(ScheduleTotals));
  if (!fits(tiles, sizeof(BlockTile), 2)) {
    return;
  }
  place(layout.block_tiles, tiles, sizeof(BlockTile));
  for (const int size : {kWarp, kLongBoxList}) {
    const bool lists_boxes = shape.channels >= kWarp && tiles * size <= kMaxCount &&
                             fits(tiles, sizeof(BlockTile) + size * sizeof(int), size == kWarp ? 2 : 1);
    plan.box_list_size = lists_boxes ? size : plan.box_list_size;
  }
  place(layout.box_lists, tiles * plan.box_list_size, sizeof(int));

  // Each position-sensitive plane takes only its share of the bins.
  const PerAxis<int> bins = pooling.sampling.bins;
  const int64_t contributions = boxes * (bins.y + kBinsCutByTiles) * (bins.x + kBinsCutByTiles);
  const int64_t least = int64_t{kMinSplitRounds} * kWarp * (uses_tensor_cores(plan.accumulator) ? 1 : shape.warps);
  const int64_t per_split =
      pooling.planes() * std::clamp(contributions / pooling.planes() / kEnoughSplits * plan.slices, least, 2 * least);
  plan.contributions_per_split = static_cast<float>(per_split);
  // Splits get the memory that the rest leaves.
  const int64_t split_sums = int64_t{plan.slices} * shape.lane_sums() * shape.warps * kWarp;
  const int sum_size = compute_size(element_size);
  const int64_t split_bytes =
      int64_t{sizeof(TileSplit)} + int64_t{sizeof(unsigned)} * plan.slices + sum_size * split_sums;
  const int64_t affordable = (spare_bytes - layout.bytes) / split_bytes;
  plan.max_splits = static_cast<int>(std::clamp<int64_t>(
      std::min((listed ? kListedSplitRoom : kSplitRoom) * contributions / per_split, affordable), 0, kMaxSplitsInAll));
  place(layout.splits, plan.max_splits, sizeof(TileSplit));
  place(layout.arrivals, int64_t{plan.max_splits} * plan.slices, sizeof(unsigned));
  place(layout.partial_sums, plan.max_splits * split_sums, sum_size);
}

}  // namespace roi_ops::select
