#include "select/cuda/backward.h"

#include <c10/util/ArrayRef.h>

#include <algorithm>

namespace roi_ops::select {
namespace {

// Up to here a warp can test all boxes at once and sum all their bins, sooner than two more kernels would start.
constexpr int kMaxUnscheduledBoxes = kWarp;
constexpr int kMaxUnscheduledBins = 512;
constexpr int kMaxFewChannelSlices = 2;  // each slice repeats the search for a tile's bins

// Two slices in a block share that search, but halve the blocks. From this many on, enough are left to fill the device.
constexpr int64_t kMinPairedWideBlocks = 32768;
constexpr int64_t kMinPairedTensorCoreBlocks = 8192;

// Fewer contributions than two rounds of its lanes do not repay the partial sums of a block.
constexpr int kMinSplitRounds = 2;
// Once there are more splits than this, the device is busy anyway, and they grow to twice their least size.
constexpr int kEnoughSplits = 8192;
constexpr int kMaxSplitsInAll = 1 << 16;
constexpr int kBinsCutByTiles = 3;  // about how many of a box's bins along an axis touch two tiles
constexpr int kArrayAlignment = 128;

bool too_small_to_schedule(const Pooling& pooling) {
  return pooling.boxes.count <= kMaxUnscheduledBoxes &&
         pooling.boxes.count * pooling.bin_count() <= kMaxUnscheduledBins;
}

BackwardBins backward_bins(const Pooling& pooling) {
  switch (pooling.sampling.kind) {
    case BinKind::Upright:
    case BinKind::Deformable:
      return pooling.averages() ? BackwardBins::Average : BackwardBins::Max;
    case BinKind::Pixels:
    case BinKind::Precise:
      return pooling.averages() ? BackwardBins::PixelAverage : BackwardBins::PixelMax;
    default:
      return BackwardBins::RotatedOr3d;
  }
}

CudaBackwardPlan choose_accumulator(const Pooling& pooling, int element_size) {
  const BackwardBins bins = backward_bins(pooling);
  const int channels = pooling.class_channels();
  const auto built = [bins](Accumulator accumulator) { return is_built(bins, accumulator); };
  const bool one_channel = built(Accumulator::OneChannel) && channels == 1;
  if (one_channel) {
    return {bins, Accumulator::OneChannel, "there is one channel"};
  }
  const bool few_channels =
      channels <= kMaxFewChannelSlices * shape_of(Accumulator::FewChannels, element_size).channels;
  if (few_channels) {
    return {bins, Accumulator::FewChannels, "there are too few channels to occupy a warp"};
  }
  const bool narrow = built(Accumulator::Narrow) && (channels <= kWarp || too_small_to_schedule(pooling));
  if (narrow) {
    return {bins, Accumulator::Narrow,
            channels <= kWarp ? "there are at most 32 channels" : "a small call gains from more, shorter blocks"};
  }
  // A gradient whose channels lie apart is copied, and can then be loaded in vectors.
  const int pack = kPackBytes / element_size;
  const bool tensor_cores = built(Accumulator::TensorCore) && element_size == 2 && channels % pack == 0 &&
                            (pooling.pooled.channel > 1 || holds_packs(pooling.pooled, pack, element_size));
  if (tensor_cores) {
    return {bins, Accumulator::TensorCore, "the gradient has many 16-bit channels, in whole 16-byte vectors"};
  }
  return {bins, Accumulator::Wide, "there are many channels"};
}

// How many channels to copy at a time, if there is room for `fit`.
int channels_per_batch(const Pooling& pooling, const AccumulatorShape& shape, int64_t fit) {
  if (fit >= pooling.channels || pooling.deformation.classes > 1) {
    return pooling.channels;
  }
  const int unit = fit >= shape.channels ? shape.channels : shape.lane_channels;
  const int units = ceil_div(pooling.channels, unit);
  return ceil_div(units, ceil_div(units, std::max(static_cast<int>(fit) / unit, 1))) * unit;
}

// Returns the bytes that are left for the schedule. All scratch together stays under the size of the incoming gradient
// and the maps. Only the 20 bytes a box that every schedule needs may come on top, and the boxes themselves are as
// large.
int64_t plan_copies(const Pooling& pooling, int element_size, CudaBackwardPlan& plan) {
  const AccumulatorShape shape = shape_of(plan.accumulator, element_size);
  const Strided& gradient = pooling.pooled;
  const Strided& argmax = pooling.argmax;
  // Lanes that run across channels want them together. Only tensor cores need that so much that a small call copies.
  const bool wants_channels_last = shape.channels >= kWarp && pooling.boxes.count > 0 &&
                                   (plan.accumulator == Accumulator::TensorCore || !too_small_to_schedule(pooling));
  plan.copies_gradient = wants_channels_last && gradient.channel > 1;
  plan.copies_argmax = wants_channels_last && !pooling.averages() && argmax.channel > 1;
  // This kernel has registers for one offset only, so the argmax must lie as the gradient does.
  const bool shares_offset = plan.bins == BackwardBins::Max && plan.accumulator == Accumulator::Wide;
  if (shares_offset) {
    const bool alike = gradient.batch == argmax.batch && gradient.channel == argmax.channel &&
                       gradient.row == argmax.row && gradient.column == argmax.column;
    plan.copies_gradient = plan.copies_argmax = pooling.boxes.count > 0 && (plan.copies_gradient || !alike);
  }
  const int64_t channel_bytes =
      pooling.boxes.count * pooling.bin_count() *
      ((plan.copies_gradient ? element_size : 0) + (plan.copies_argmax ? int{sizeof(int)} : 0));
  const int64_t allowance = (pooling.map_elements() + pooling.pooled_elements()) * element_size;
  const int64_t for_copies = shares_offset ? allowance * 5 / 8 : allowance / 2;
  plan.batch_channels =
      channel_bytes > 0 ? channels_per_batch(pooling, shape, for_copies / channel_bytes) : pooling.channels;
  return std::max<int64_t>(allowance * 9 / 10 - channel_bytes * plan.batch_channels, 0);
}

// An array of the schedule is left out if it would take too much of `spare_bytes`, as the tiles of a thin map would.
void plan_schedule(const Pooling& pooling, int element_size, int64_t spare_bytes, CudaBackwardPlan& plan) {
  const AccumulatorShape shape = shape_of(plan.accumulator, element_size);
  const int64_t boxes = pooling.boxes.count;
  const int64_t groups = int64_t{pooling.images} * pooling.map_count;
  const int64_t tiles = int64_t{plan.grid.per_image} * pooling.images;
  const auto fits = [&](int64_t count, size_t size, int quarters) {
    return count * static_cast<int64_t>(size) <= spare_bytes / 4 * quarters;
  };
  const bool skips_schedule = too_small_to_schedule(pooling);
  if (skips_schedule || (groups > kWarp && !fits(groups, sizeof(BoxGroup), 1))) {
    return;
  }
  ScheduleLayout& layout = plan.layout;
  const auto place = [&layout](int64_t& offset, int64_t count, size_t size) {
    offset = count > 0 ? layout.bytes : ScheduleLayout::kAbsent;
    layout.bytes += ceil_div<int64_t>(count * static_cast<int64_t>(size), kArrayAlignment) * kArrayAlignment;
  };
  const size_t box_size = element_size == sizeof(double) ? sizeof(Box<double>) : sizeof(Box<float>);
  fits(boxes, box_size, 1) ? place(layout.boxes, boxes, box_size) : place(layout.rows, boxes, sizeof(int));
  place(layout.footprints, boxes, sizeof(Footprint));
  place(layout.groups, groups, sizeof(BoxGroup));
  place(layout.split_count, 1, sizeof(int));
  if (!fits(tiles, sizeof(BlockTile), 2)) {
    return;
  }
  place(layout.block_tiles, tiles, sizeof(BlockTile));
  const bool lists_boxes = shape.warps == 1 && fits(tiles, sizeof(BlockTile) + kWarp * sizeof(int), 2);
  if (lists_boxes) {
    place(layout.box_lists, tiles * kWarp, sizeof(int));
  }

  // Each position-sensitive plane takes only its share of the bins.
  const PerAxis<int> bins = pooling.sampling.bins;
  const int64_t contributions = boxes * (bins.y + kBinsCutByTiles) * (bins.x + kBinsCutByTiles);
  const int64_t least = int64_t{kMinSplitRounds} * shape.warps * kWarp;
  const int64_t per_split =
      pooling.planes() * std::clamp(contributions / pooling.planes() / kEnoughSplits * plan.slices, least, 2 * least);
  plan.contributions_per_split = static_cast<float>(per_split);
  // Splits get the memory that the rest leaves.
  const int64_t split_sums = int64_t{plan.slices} * shape.lane_sums() * shape.warps * kWarp;
  const int sum_size = compute_size(element_size);
  const int64_t split_bytes =
      int64_t{sizeof(TileSplit)} + int64_t{sizeof(unsigned)} * plan.slices + sum_size * split_sums;
  const int64_t affordable = (spare_bytes - layout.bytes) / split_bytes;
  plan.max_splits =
      static_cast<int>(std::clamp<int64_t>(std::min(2 * contributions / per_split, affordable), 0, kMaxSplitsInAll));
  place(layout.splits, plan.max_splits, sizeof(TileSplit));
  place(layout.arrivals, int64_t{plan.max_splits} * plan.slices, sizeof(unsigned));
  place(layout.partial_sums, plan.max_splits * split_sums, sum_size);
}

}  // namespace

CudaBackwardPlan cuda_backward(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& /*device*/) {
  const int size = element_size(dtype);
  CudaBackwardPlan plan = choose_accumulator(pooling, size);
  const AccumulatorShape shape = shape_of(plan.accumulator, size);
  const int64_t spare_bytes = plan_copies(pooling, size, plan);
  plan.slicing.per_section = ceil_div(plan.batch_channels / pooling.deformation.classes, shape.channels);
  plan.slices = static_cast<int>(grid_of(int64_t{plan.slicing.per_section} * pooling.sections()));

  plan.grid.width = shape.warps * kTileColumns;
  int64_t tiles_per_image = 0;
  for (const Map& map : c10::ArrayRef(pooling.maps, pooling.map_count)) {
    tiles_per_image += plan.grid.count(map);
  }
  const int64_t tiles = grid_of(tiles_per_image * pooling.images);
  plan.grid.per_image = static_cast<int>(tiles_per_image);
  plan_schedule(pooling, size, spare_bytes, plan);

  const bool pairs_slices =
      (plan.accumulator == Accumulator::Wide && tiles * plan.slices >= kMinPairedWideBlocks) ||
      (plan.accumulator == Accumulator::TensorCore && tiles * plan.slices >= kMinPairedTensorCoreBlocks);
  plan.slicing.per_block = pairs_slices ? 2 : 1;
  plan.blocks = grid_of(int64_t{plan.max_splits} * plan.slices +
                        tiles * plan.slicing.blocks_per_section(plan.slicing.per_block) * pooling.sections());
  return plan;
}

}  // namespace roi_ops::select
