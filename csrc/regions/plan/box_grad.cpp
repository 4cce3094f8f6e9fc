#include <algorithm>

#include "regions/engines.h"

namespace roi_ops::select {
namespace {

// With a finer grid, a bin has so many samples that its own geometry costs little beside them, and a table saves
// nothing.
constexpr int kMaxTableRatio = 8;
// For each multiprocessor: the warps of these kernels that it holds, and enough that uneven boxes leave no long tail.
constexpr int kResidentWarps = 32;
constexpr int kEnoughWarps = 8 * kResidentWarps;
constexpr int kMaxChunks = 512;  // since one thread adds up all partial sums of an output
// The channels that a lane loads one by one. Each slice of channels repeats the geometry, so slices are wide unless
// that would leave the device idle.
constexpr int kMaxStridedLoads = 256;
constexpr int kMinStridedLoads = 16;
// In contiguous maps, the merged kernel spreads channels over four lanes, and a bin's pixels over the other eight.
constexpr int kPlaneChannelLanes = 4;

int channels_of_lane(const MapReads& reads, int element_size) {
  return reads.loads == Loads::Packed ? kPackBytes / element_size * packs_per_lane(element_size) : kMaxStridedLoads;
}

BoxGradientTiling tile_box_gradient(const Pooling& pooling, int element_size, const CudaFacts& device,
                                    const MapReads& reads, bool table) {
  const Sampling& sampling = pooling.sampling;
  const PerAxis<int> parts = pooling.deformation.parts;
  const int bins = ceil_div(sampling.bins.y, parts.y) * ceil_div(sampling.bins.x, parts.x);
  const int pack = reads.loads == Loads::Packed ? kPackBytes / element_size : 1;
  BoxGradientTiling tiling = {{1, 1}, reads.channels_last, 1};
  while (reads.channels_last && tiling.channel_lanes < kWarp &&
         tiling.channel_lanes * pack < pooling.class_channels()) {
    tiling.channel_lanes *= 2;
  }
  if (table) {
    tiling.shares = sampling.ratio;
  } else if (!reads.channels_last || bins * tiling.channel_lanes < kWarp) {
    // Lanes that share a bin load neighbouring pixels.
    const auto shares = [](int ratio) { return ratio == 1 ? 1 : ratio < 4 ? 2 : 4; };
    tiling.shares = {shares(sampling.ratio.y), shares(sampling.ratio.x)};
  }
  const int items = bins * tiling.shares.y * tiling.shares.x;
  while (int64_t{items} * tiling.channel_lanes * 2 <= kWarp) {
    tiling.channel_lanes *= 2;
  }
  tiling.slice_width = tiling.channel_lanes * channels_of_lane(reads, element_size);
  tiling.outputs = int64_t{pooling.boxes.count} * pooling.deformation.classes * parts.y * parts.x;
  // With few boxes, slices narrow until there are enough warps.
  const double lanes = static_cast<double>(tiling.outputs) * items * tiling.channel_lanes * pooling.class_channels();
  while (reads.loads != Loads::Packed && tiling.slice_width > kMinStridedLoads * tiling.channel_lanes &&
         lanes / tiling.slice_width < device.to_fill(kResidentWarps * kWarp)) {
    tiling.slice_width /= 2;
  }
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);

  const int rounds = ceil_div(items, table ? kWarp : kWarp / tiling.channel_lanes);
  const int64_t wanted =
      std::min<int64_t>(ceil_div<int64_t>(device.to_fill(kEnoughWarps), tiling.outputs * tiling.slices), kMaxChunks);
  tiling.chunks = ceil_div(rounds, ceil_div(rounds, static_cast<int>(wanted)));
  tiling.chunk_items = ceil_div(items, tiling.chunks);
  return tiling;
}

// Each bin must have an offset of its own, and few samples.
bool can_merge(const Pooling& pooling) {
  const PerAxis<int> ratio = pooling.sampling.ratio;
  const PerAxis<int> parts = pooling.deformation.parts;
  return pooling.is(BinKind::Deformable) && pooling.averages() && parts.y == pooling.sampling.bins.y &&
         parts.x == pooling.sampling.bins.x && std::min(ratio.y, ratio.x) > 0 &&
         std::max(ratio.y, ratio.x) <= kMaxMergedRatio &&
         pooling.box_gradient_elements() <= std::numeric_limits<int>::max();
}

BoxGradientTiling tile_merged(const Pooling& pooling, int element_size, const MapReads& reads) {
  const int pack = reads.loads == Loads::Packed ? kPackBytes / element_size : 1;
  BoxGradientTiling tiling = {{1, 1}, reads.channels_last};
  tiling.channel_lanes =
      power_of_two_from(ceil_div(pooling.class_channels(), pack), reads.channels_last ? kWarp : kPlaneChannelLanes);
  tiling.slice_width = tiling.channel_lanes * channels_of_lane(reads, element_size);
  tiling.outputs = pooling.box_gradient_elements() / 2;
  return tiling;
}

}  // namespace

CudaBoxGradientPlan cuda_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device,
                                      Choices& choices) {
  const int size = element_size(dtype);
  const bool planes_are_copied = copies_planes_to_read(pooling, choices);
  // An entry of the table holds the four pixels of a bilinear sample.
  const PerAxis<int> ratio = pooling.sampling.ratio;
  const bool bilinear = !pooling.is(BinKind::Volume) && !pooling.is(BinKind::Precise);
  const bool can_tabulate = bilinear && std::min(ratio.y, ratio.x) > 0 && std::max(ratio.y, ratio.x) <= kMaxTableRatio;
  CudaBoxGradientPlan plan = {choices.pick<BoxGradientKernel>({
      {BoxGradientKernel::Merged, "merged", can_merge(pooling)},
      {BoxGradientKernel::Table, "table", can_tabulate},
      {BoxGradientKernel::Direct, "direct", true},
  })};
  plan.reads = choose_loads(pooling, size, has_packed_products(size), /*has_one_channel=*/false, choices);
  plan.reads.copies[0] = plan.reads.copies[0] || planes_are_copied;
  if (plan.kernel == BoxGradientKernel::Merged) {
    plan.tiling = tile_merged(pooling, size, plan.reads);
    plan.blocks = grid_of(ceil_div<int64_t>(plan.tiling.outputs, kMergedBins));
  } else {
    plan.tiling = tile_box_gradient(pooling, size, device, plan.reads, plan.kernel == BoxGradientKernel::Table);
    const int64_t warps = plan.tiling.outputs * plan.tiling.slices * plan.tiling.chunks;
    plan.blocks = grid_of(ceil_div<int64_t>(warps, kBoxGradientThreads / kWarp));
  }
  return plan;
}

PlainPlan cuda_box_tangent(const Pooling&, c10::ScalarType, const CudaFacts&, Choices& choices) {
  choices.record("elements");
  return {};
}

}  // namespace roi_ops::select
