// The part of a backward plan that chooses and sizes its schedule (regions/cuda/backward/gather/schedule.h).
#include <algorithm>

#include "regions/plan/backward.h"

namespace roi_ops::select {
namespace {

// A warp tests this many boxes in one step, and sums this many bins sooner than two more kernels would start.
constexpr int kMaxTinyBoxes = kWarp;
constexpr int kMaxTinyBins = 512;

// Sorting reads all boxes once for each group, which is one image of one map, and each tile then tests all boxes of its
// group. Beyond any of these counts, binning takes less time.
constexpr int kMaxSortedGroups = 512;
constexpr int64_t kMaxSortedReads = 1 << 22;
constexpr int kMaxSortedBoxesPerImage = 4096;

// Binning makes a list for each tile of a coarser grid, whose tiles are sized to hold about this many items. They have
// a least size too, because an item is entered in the list of every tile that it touches.
constexpr int kItemsPerList = 128;
constexpr int kMinBoxListPixels = 1024;
constexpr int kMinPartListPixels = 64;

// A split should have at least this many contributions for each thread, or writing its partial sums costs more than it
// saves. Once a call has kEnoughSplits for each multiprocessor the device is busy, and splits grow to twice that size.
constexpr int kMinSplitRounds = 2;
constexpr int kEnoughSplits = 64;
constexpr int kMaxSplitsInAll = 1 << 16;
// The host estimates the contributions from the number of bins, of which about this many along each axis straddle two
// tiles. It then leaves room for a multiple of the splits that those need: more when binning, whose items cut more
// tiles.
constexpr int kBinsCutByTiles = 3;
constexpr int kSortedSplitRoom = 2;
constexpr int kBinnedSplitRoom = 4;
// In the staged kernel, each box on a tile costs as much as this many of its bins, and a usual box lies on several.
constexpr int kStagedBoxContributions = 24;
constexpr int kStagedTilesOfBox = 8;
// Its tiles start early from about six usual boxes on. Their partial sums are large, so a split has about twenty.
constexpr int kStagedBusyContributions = 260;
constexpr int kStagedSplitContributions = 1000;

ScheduleKind choose_schedule(const Pooling& pooling, Items items, int64_t tiles, bool has_direct, Choices& choices) {
  const int64_t groups = int64_t{pooling.images} * pooling.map_count;
  const int64_t boxes = pooling.boxes.count;
  const bool few = groups <= kMaxSortedGroups && groups * boxes <= kMaxSortedReads &&
                   boxes <= int64_t{kMaxSortedBoxesPerImage} * pooling.images;
  choices.start_line("schedule");
  return choices.pick<ScheduleKind>({
      {ScheduleKind::Direct, "direct", has_direct, is_tiny(pooling), "there are few boxes and bins"},
      {ScheduleKind::Binned, "binned", can_bin(items, tiles), items.parts > 0, "deformable bins move on their own"},
      {ScheduleKind::Binned, "binned", can_bin(items, tiles), !few, "there are many boxes or images"},
      {ScheduleKind::Sorted, "sorted", boxes > 0, true, "a tile can test all boxes of its image"},
  });
}

}  // namespace

bool is_tiny(const Pooling& pooling) {
  return pooling.boxes.count <= kMaxTinyBoxes && pooling.boxes.count * pooling.bin_count() <= kMaxTinyBins;
}

SchedulePlan plan_schedule(const Pooling& pooling, int element_size, const CudaFacts& device, int64_t spare_bytes,
                           const CudaBackwardPlan& plan, Choices& choices) {
  const Items items = items_of(pooling);
  const int64_t tiles = plan.grid.total(pooling);
  SchedulePlan schedule = {choose_schedule(pooling, items, tiles, plan.accumulator != Accumulator::Staged, choices)};
  if (schedule.kind == ScheduleKind::Direct) {
    return schedule;
  }
  const bool binned = schedule.kind == ScheduleKind::Binned;
  spare_bytes -= tiles * int64_t{sizeof(BlockTile)} + (binned ? items.count : 0) * int64_t{sizeof(Footprint)};
  if (binned) {
    const int64_t area = std::max<int64_t>(pooling.map_pixels() * kItemsPerList / items.count,
                                           items.parts > 0 ? kMinPartListPixels : kMinBoxListPixels);
    const TileGrid coarse = tile_grid(pooling, grown_tile(pooling, plan.grid.size, area));
    schedule.lists = plan_tile_lists(pooling, coarse, items, device, spare_bytes / 2);
    spare_bytes -= schedule.lists.bytes;
  }
  // The kernels for few channels do not read a tile's own list of boxes.
  const AccumulatorShape shape = shape_of(plan.accumulator, element_size);
  if (shape.channels >= kWarp) {
    const int64_t entries = std::min<int64_t>(spare_bytes / 2 / int64_t{sizeof(int)}, kMaxCount);
    schedule.box_list_size = static_cast<int>(std::clamp<int64_t>(entries / tiles, 0, kMaxBoxListSize));
    spare_bytes -= tiles * schedule.box_list_size * int64_t{sizeof(int)};
  }

  // Each position-sensitive plane takes only its share of the bins.
  const PerAxis<int> bins = pooling.sampling.bins;
  int64_t contributions = int64_t{pooling.boxes.count} * (bins.y + kBinsCutByTiles) * (bins.x + kBinsCutByTiles);
  const int64_t least = int64_t{kMinSplitRounds} * kWarp * shape.warps;
  const int64_t to_keep_busy = contributions / pooling.planes() / device.to_fill(kEnoughSplits) * plan.slices;
  int64_t per_split = pooling.planes() * std::clamp(to_keep_busy, least, 2 * least);
  if (plan.accumulator == Accumulator::Staged) {
    contributions += int64_t{pooling.boxes.count} * kStagedTilesOfBox * kStagedBoxContributions;
    per_split = kStagedSplitContributions;
    schedule.box_contributions = kStagedBoxContributions;
    schedule.busy_contributions = kStagedBusyContributions;
  }
  schedule.contributions_per_split = static_cast<float>(per_split);
  // Splits get the memory that is left.
  const int64_t slice_bytes = int64_t{plan.block_sums()} * compute_size(element_size);
  const int64_t split_bytes = int64_t{sizeof(TileSplit)} + plan.slices * (slice_bytes + int64_t{sizeof(unsigned)});
  const int64_t wanted = (binned ? kBinnedSplitRoom : kSortedSplitRoom) * contributions / per_split;
  schedule.max_splits =
      static_cast<int>(std::clamp<int64_t>(std::min(wanted, spare_bytes / split_bytes), 0, kMaxSplitsInAll));
  return schedule;
}

}  // namespace roi_ops::select
