#include "regions/plan/backward.h"

#include <algorithm>

#include "regions/plan/schedule.h"

namespace roi_ops::select {
namespace {

constexpr int kMaxFewChannelSlices = 2;  // each slice repeats the search for a tile's bins

// Two slices in a block share that search, but halve the blocks. From this many on, enough are left to fill the device.
constexpr int64_t kMinPairedWideBlocks = 32768;
constexpr int64_t kMinPairedTensorCoreBlocks = 8192;
constexpr int kFewBins = 64;  // with which channels_last blocks are short, so that half as many leave no long tail

// Shares of the scratch allowance. Each batch of copied channels repeats the search, but one batch of more than this
// would leave too little to split crowded tiles. What is not usable covers alignment and small copies.
constexpr int kWholeCopyPercent = 78;
constexpr int kUsablePercent = 90;

constexpr int kMaxSeparableChannels = 8;
constexpr int kMinSeparableTiles = 1024;  // on fewer, crowded tiles must be split among blocks
// From so many tiles a box, and so many map elements a pooled one, most of the work is clearing the maps.
constexpr int64_t kTilesOfSparseBox = 128;
constexpr int64_t kSparseMapElements = 64;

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
  if (pooling.has_curves()) {
    return {bins, Accumulator::FewChannels, "there are too few channels to repay a table of the curves' offsets"};
  }
  const bool one_channel = built(Accumulator::OneChannel) && channels == 1;
  if (one_channel) {
    return {bins, Accumulator::OneChannel, "there is one channel"};
  }
  // A plane has few bins on a tile, so there the search is most of the work.
  const int most_slices = pooling.planes() > 1 && built(Accumulator::Narrow) ? 1 : kMaxFewChannelSlices;
  const bool few_channels = channels <= most_slices * shape_of(Accumulator::FewChannels, element_size).channels;
  if (few_channels) {
    return {bins, Accumulator::FewChannels, "there are too few channels to occupy a warp"};
  }
  if (built(Accumulator::Narrow)) {
    if (channels <= kWarp) {
      return {bins, Accumulator::Narrow, "there are at most 32 channels"};
    }
    if (too_small_to_schedule(pooling)) {
      return {bins, Accumulator::Narrow, "a small call gains from more, shorter blocks"};
    }
    const bool short_of_scratch = pooling.pooled.channel > 1 && pooling.map_elements() <= 2 * pooling.pooled_elements();
    if (channels <= 2 * kWarp && short_of_scratch) {
      return {bins, Accumulator::Narrow, "a copy of the gradient leaves room for narrow partial sums only"};
    }
  }
  // A gradient whose channels lie apart is copied, and can then be loaded in vectors.
  const int pack = kPackBytes / element_size;
  const bool tensor_cores = built(Accumulator::TensorCore) && element_size == 2 && channels % pack == 0 &&
                            (pooling.pooled.channel > 1 || holds_packs(pooling.pooled, pack, element_size));
  if (tensor_cores) {
    const auto is_packed = [&](const Map& map) { return holds_packs(map.pixels, pack, element_size); };
    const bool channels_last =
        pooling.planes() == 1 && std::all_of(pooling.maps, pooling.maps + pooling.map_count, is_packed);
    return {bins, channels_last ? Accumulator::TensorCore : Accumulator::TensorCorePlanes,
            "the gradient has many 16-bit channels, in whole 16-byte vectors"};
  }
  return {bins, Accumulator::Wide, "there are many channels"};
}

// How many channels to copy at a time, if there is room for `fit`.
int channels_per_batch(const Pooling& pooling, const AccumulatorShape& shape, int64_t fit) {
  if (fit >= pooling.channels || pooling.deformation.classes > 1) {
    return pooling.channels;
  }
  return even_piece(pooling.channels, static_cast<int>(fit),
                    fit >= shape.channels ? shape.channels : shape.lane_channels);
}

// Why the call suits the separable kernel, if it does.
const char* reason_to_separate(const Pooling& pooling) {
  const int64_t tiles = tile_grid(pooling, kSeparableTile).total(pooling);
  if (pooling.channels <= kMaxSeparableChannels && tiles >= kMinSeparableTiles) {
    return "there are few channels, and many pixels";
  }
  const bool sparse = pooling.maps[0].pixels.column == 1 && pooling.boxes.count * kTilesOfSparseBox <= tiles &&
                      pooling.pooled_elements() * kSparseMapElements <= pooling.map_elements();
  if (sparse) {
    return "there are few boxes on large contiguous maps";
  }
  return nullptr;
}

// Returns the bytes that are left for the schedule.
int64_t plan_copies(const Pooling& pooling, int element_size, int64_t allowance, CudaBackwardPlan& plan) {
  const AccumulatorShape shape = shape_of(plan.accumulator, element_size);
  const Strided& gradient = pooling.pooled;
  const Strided& argmax = pooling.argmax;
  // Lanes that run across channels want them together. Only tensor cores need that so much that a small call copies.
  const bool wants_channels_last = shape.channels >= kWarp && pooling.boxes.count > 0 &&
                                   (uses_tensor_cores(plan.accumulator) || !too_small_to_schedule(pooling));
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
  // Rotated boxes touch more tiles, and need more splits.
  const bool one_batch =
      !pooling.is(BinKind::Rotated) && channel_bytes * pooling.channels <= allowance * kWholeCopyPercent / 100;
  const int64_t for_copies = one_batch ? allowance : shares_offset ? allowance * 5 / 8 : allowance / 2;
  plan.batch_channels =
      channel_bytes > 0 ? channels_per_batch(pooling, shape, for_copies / channel_bytes) : pooling.channels;
  return std::max<int64_t>(allowance * kUsablePercent / 100 - channel_bytes * plan.batch_channels, 0);
}

CudaBackwardPlan plan_within(const Pooling& pooling, c10::ScalarType dtype, int64_t allowance) {
  const int size = element_size(dtype);
  if (const char* reason = can_separate(pooling, dtype) ? reason_to_separate(pooling) : nullptr) {
    return {backward_bins(pooling), Accumulator::Separable, reason, plan_separable(pooling, dtype, allowance / 2)};
  }
  CudaBackwardPlan plan = choose_accumulator(pooling, size);
  const AccumulatorShape shape = shape_of(plan.accumulator, size);
  const int64_t spare_bytes = plan_copies(pooling, size, allowance, plan);
  plan.slicing.per_section = ceil_div(plan.batch_channels / pooling.deformation.classes, shape.channels);
  plan.slices = static_cast<int>(grid_of(int64_t{plan.slicing.per_section} * pooling.sections()));

  plan.grid = tile_grid(pooling, {kTileRows, shape.warps * kTileColumns});
  const int64_t tiles = plan.grid.total(pooling);
  plan_schedule(pooling, size, spare_bytes, plan);

  const bool short_blocks = pooling.maps[0].pixels.channel == 1 && pooling.bin_count() <= kFewBins;
  const bool pairs_sooner = short_blocks || pooling.is(BinKind::Rotated);  // whose search costs more
  const bool pairs_slices =
      (plan.accumulator == Accumulator::Wide && tiles * plan.slices >= kMinPairedWideBlocks / (pairs_sooner ? 2 : 1)) ||
      (uses_tensor_cores(plan.accumulator) && tiles * shape.warps * plan.slices >= kMinPairedTensorCoreBlocks);
  plan.slicing.per_block = pairs_slices ? 2 : 1;
  plan.blocks = grid_of(int64_t{plan.max_splits} * plan.slices +
                        tiles * plan.slicing.blocks_per_section(plan.slicing.per_block) * pooling.sections());
  return plan;
}

}  // namespace

// All scratch together stays under the size of the incoming gradient and the maps. Only the 20 bytes a box that every
// schedule needs may come on top, and the boxes themselves are as large.
CudaBackwardPlan cuda_backward(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& /*device*/) {
  const int size = element_size(dtype);
  if (!has_interleaved_planes(pooling)) {
    return plan_within(pooling, dtype, pooling.scratch_bytes);
  }
  CudaBackwardPlan plan = plan_within(after_copies(pooling, {{true}}), dtype, pooling.pooled_elements() * size);
  plan.copies_result = true;
  return plan;
}

}  // namespace roi_ops::select
