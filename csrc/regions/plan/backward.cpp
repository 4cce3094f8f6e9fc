#include <algorithm>

#include "regions/engines.h"

namespace roi_ops::select {
namespace {

// Each slice of channels searches for the tile's bins anew. So `few_channels` takes only one slice where there is a
// `narrow` accumulator, and this many where the next is `wide`.
constexpr int kMaxFewChannelSlices = 2;

// A block that takes two slices searches once for both, but the launch then has half as many blocks. That pays if there
// would otherwise be at least this many warps for each multiprocessor.
constexpr int kMinPairedWideWarps = 256;
constexpr int kMinPairedTensorCoreWarps = 64;
// With at most this many bins in a box, channels_last blocks finish so soon that half as many warps are enough.
constexpr int kFewBins = 64;

// The separable kernel suits few channels. It cannot split a crowded tile among blocks, so it also needs this many
// tiles for each multiprocessor.
constexpr int kMaxSeparableChannels = 8;
constexpr int kMinSeparableTiles = 8;
// When boxes cover little of the maps, most of the time goes to writing zeros, which that kernel does fastest. Such a
// call has at least kSparseTilesPerBox tiles for each box, and maps kSparseMapRatio times the size of the pooled
// result.
constexpr int64_t kSparseTilesPerBox = 128;
constexpr int64_t kSparseMapRatio = 64;

// Each box costs the staged kernel a turn of its ring buffer. On crowded tiles, only this many bins repay that.
constexpr int kMinStagedBins = 32;

// Half of the 32 MB that the bound on scratch memory allows to any call.
constexpr int64_t kSpareScheduleBytes = 16 << 20;

BackwardBins choose_bins(const Pooling& pooling, Choices& choices) {
  const bool samples = has_upright_samples(pooling.sampling.kind);
  const bool pixels = has_whole_pixels(pooling.sampling.kind);
  return choices.pick<BackwardBins>({
      {BackwardBins::Average, "average", samples && pooling.averages()},
      {BackwardBins::Max, "max", samples && !pooling.averages()},
      {BackwardBins::PixelAverage, "pixel_average", pixels && pooling.averages()},
      {BackwardBins::PixelMax, "pixel_max", pixels && !pooling.averages()},
      {BackwardBins::RotatedOr3d, "rotated_or_3d", !samples && !pixels},
  });
}

bool staging_pays(const Pooling& pooling, bool packed_gradient) {
  const int64_t tiles = tile_grid(pooling, kStagedTile).total(pooling);
  const bool small_patches = pooling.bin_count() < kMinStagedBins && pooling.boxes.count > tiles;
  // A channels_last gradient spares the other kernels a copy. They then win on a single map or a crowded pyramid,
  // unless the bins are many, or are the integrals of precise pooling, whose weights cost more.
  const bool cheap_bins =
      pooling.bin_count() < kFewBins && (pooling.is(BinKind::Upright) || pooling.is(BinKind::Pixels));
  const bool others_win = packed_gradient && cheap_bins && (pooling.map_count == 1 || pooling.boxes.count > 2 * tiles);
  return !is_tiny(pooling) && !small_patches && !others_win;
}

Accumulator choose_accumulator(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device,
                               BackwardBins bins, Choices& choices) {
  const int size = element_size(dtype);
  const int channels = pooling.class_channels();
  const bool average = bins == BackwardBins::Average;

  const bool separable = can_separate(pooling, dtype);
  const int64_t tiles = separable ? tile_grid(pooling, kSeparableTile).total(pooling) : 0;
  const bool many_pixels = channels <= kMaxSeparableChannels && tiles >= device.to_fill(kMinSeparableTiles);
  const bool sparse = pooling.maps[0].pixels.column == 1 && pooling.boxes.count * kSparseTilesPerBox <= tiles &&
                      pooling.pooled_elements() * kSparseMapRatio <= pooling.map_elements();

  const bool narrow = average || bins == BackwardBins::PixelAverage;
  const int most_slices = narrow ? 1 : kMaxFewChannelSlices;
  const bool few_channels = channels <= most_slices * shape_of(Accumulator::FewChannels, size).channels;
  // Up to 64 channels leave half of a wide warp idle, which matters where sums outweigh the writing of the maps.
  const bool half_wide = channels <= 2 * kWarp && pooling.map_elements() <= 2 * pooling.pooled_elements();

  // Tensor cores load the gradient in 16-byte vectors. One whose channels lie apart is copied, and then allows that.
  const int pack = kPackBytes / size;
  const auto is_packed = [&](const Map& map) { return holds_packs(map.pixels, pack, size); };
  const bool packed_gradient = holds_packs(pooling.pooled, pack, size);
  const bool tensor_cores = average && size == 2 && channels % pack == 0 && pooling.planes() == 1 &&
                            (pooling.pooled.channel > 1 || packed_gradient) &&
                            std::all_of(pooling.maps, pooling.maps + pooling.map_count, is_packed);

  const bool many_planes = int64_t{pooling.images} * channels >= device.multiprocessors / 2;

  return choices.pick<Accumulator>({
      {Accumulator::FixedPoint, "fixed_point", can_sum_in_fixed_point(pooling, dtype), many_planes,
       "there are many small contiguous planes"},
      {Accumulator::Staged, "staged", can_stage(pooling, dtype),
       sparse || (staging_pays(pooling, packed_gradient) && !(tensor_cores && packed_gradient)),
       "there are many channels, of boxes with many bins"},
      {Accumulator::Separable, "separable", separable, many_pixels, "there are few channels, and many pixels"},
      {Accumulator::Separable, "separable", separable, sparse, "there are few boxes on large contiguous maps"},
      {Accumulator::FewChannels, "few_channels", true, few_channels, "there are too few channels to occupy a warp"},
      {Accumulator::Narrow, "narrow", narrow, channels <= kWarp, "there are at most 32 channels"},
      {Accumulator::Narrow, "narrow", narrow, half_wide, "there are at most 64 channels, on crowded tiles"},
      {Accumulator::Narrow, "narrow", narrow, is_tiny(pooling), "a small call gains from more, shorter blocks"},
      {Accumulator::TensorCore, "tensor_core", tensor_cores, true, "the maps have many 16-bit channels, channels_last"},
      {Accumulator::Wide, "wide", true, true, "there are many channels"},
  });
}

void plan_copies(const Pooling& pooling, const AccumulatorShape& shape, CudaBackwardPlan& plan) {
  const Strided& gradient = pooling.pooled;
  const Strided& argmax = pooling.argmax;
  // Lanes that take neighbouring channels read fastest from channels_last. In a tiny call the copy would cost more than
  // it saves, but tensor cores cannot do without it.
  const bool wants_channels_last = shape.channels >= kWarp && pooling.boxes.count > 0 &&
                                   (plan.accumulator == Accumulator::TensorCore || !is_tiny(pooling));
  plan.copies_gradient = wants_channels_last && gradient.channel > 1;
  plan.copies_argmax = wants_channels_last && !pooling.averages() && argmax.channel > 1;
  // This kernel has registers for one offset only, so the argmax must have the strides of the gradient.
  if (plan.bins == BackwardBins::Max && plan.accumulator == Accumulator::Wide) {
    plan.copies_gradient = plan.copies_argmax =
        pooling.boxes.count > 0 && (plan.copies_gradient || !has_same_strides(gradient, argmax));
  }
}

bool pairs_slices(const Pooling& pooling, const CudaFacts& device, const CudaBackwardPlan& plan, int64_t warps,
                  Choices& choices) {
  const bool wide = plan.accumulator == Accumulator::Wide;
  const bool short_blocks = pooling.maps[0].pixels.channel == 1 && pooling.bin_count() <= kFewBins;
  // The search for rotated bins costs more, so sharing it pays sooner.
  const int least =
      wide ? kMinPairedWideWarps / (short_blocks || pooling.is(BinKind::Rotated) ? 2 : 1) : kMinPairedTensorCoreWarps;
  return choices.enable("paired_slices", wide || plan.accumulator == Accumulator::TensorCore,
                        warps >= device.to_fill(least));
}

}  // namespace

CudaBackwardPlan cuda_backward(const Pooling& call, c10::ScalarType dtype, const CudaFacts& device, Choices& choices) {
  const int size = element_size(dtype);
  CudaBackwardPlan plan = {choose_bins(call, choices)};
  plan.copies_result = copies_planes(call, /*repaid=*/true, choices);
  const Pooling pooling = after_copies(call, {{plan.copies_result}});
  plan.accumulator = choose_accumulator(pooling, dtype, device, plan.bins, choices);

  // Scratch memory may be twice the maps and the incoming gradient. Copies of those two take at most one half, and the
  // schedule gets the other. A float32 gradient for 16-bit maps is itself scratch memory, and has used its share up.
  const int64_t spare_bytes =
      (pooling.map_elements() + (pooling.wide_pooled ? 0 : pooling.pooled_elements())) * size + kSpareScheduleBytes;
  if (plan.accumulator == Accumulator::Separable) {
    plan.separable = plan_separable(pooling, dtype, device, spare_bytes, choices);
    return plan;
  }
  if (plan.accumulator == Accumulator::FixedPoint) {
    tile_fixed_point(pooling, device, plan);
    return plan;
  }
  const AccumulatorShape shape = shape_of(plan.accumulator, size);
  plan.slice_channels = shape.channels;
  plan.slicing.per_section = ceil_div(pooling.class_channels(), shape.channels);
  plan.slices = static_cast<int>(grid_of(int64_t{plan.slicing.per_section} * pooling.sections()));
  if (plan.accumulator == Accumulator::Staged) {
    plan.grid = tile_grid(pooling, kStagedTile);
    plan.schedule = plan_schedule(pooling, size, device, spare_bytes, plan, choices);
    tile_staged(pooling, size, device, plan);
    return plan;
  }
  plan_copies(pooling, shape, plan);
  plan.grid = tile_grid(pooling, {kTileRows, shape.warps * kTileColumns});
  const int64_t tiles = plan.grid.total(pooling);
  plan.slicing.per_block = pairs_slices(pooling, device, plan, tiles * shape.warps * plan.slices, choices) ? 2 : 1;
  plan.schedule = plan_schedule(pooling, size, device, spare_bytes, plan, choices);
  plan.blocks = grid_of(int64_t{plan.schedule.max_splits} * plan.slices +
                        tiles * plan.slicing.blocks_per_section(plan.slicing.per_block) * pooling.sections());
  return plan;
}

}  // namespace roi_ops::select
