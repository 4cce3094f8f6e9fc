#include "regions/plan/box_grad.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int kMaxTableRatio = 8;     // finer grids have enough samples in a bin to repay its geometry without a table
constexpr int kResidentWarps = 4096;  // about what an H100 holds of these kernels
constexpr int kEnoughWarps = 8 * kResidentWarps;  // so that uneven boxes leave no long tail
constexpr int kMaxChunks = 512;                   // one thread adds up the partial sums of an output
// The channels that a lane loads one by one. Each slice repeats the geometry, so they are many if there is work enough.
constexpr int kMaxStridedLoads = 256;
constexpr int kMinStridedLoads = 16;
constexpr int kPlaneChannelLanes = 4;  // which leaves eight for the squares of a bin

BoxGradientBins box_gradient_bins(const Pooling& pooling) {
  switch (pooling.sampling.kind) {
    case BinKind::Rotated:
      return BoxGradientBins::Rotated;
    case BinKind::Volume:
      return BoxGradientBins::Volume;
    case BinKind::Precise:
      return BoxGradientBins::Precise;
    default:
      return pooling.averages() ? BoxGradientBins::Average : BoxGradientBins::Max;
  }
}

int channels_of_lane(const MapReads& reads, int element_size) {
  return reads.packed ? kPackBytes / element_size * packs_per_lane(element_size) : kMaxStridedLoads;
}

BoxGradientTiling tile_box_gradient(const Pooling& pooling, int element_size, const MapReads& reads, bool table) {
  const Sampling& sampling = pooling.sampling;
  const PerAxis<int> parts = pooling.deformation.parts;
  const int bins = ceil_div(sampling.bins.y, parts.y) * ceil_div(sampling.bins.x, parts.x);
  const int pack = reads.packed ? kPackBytes / element_size : 1;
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
  // A few boxes make enough warps only in narrow slices.
  const double lanes = static_cast<double>(tiling.outputs) * items * tiling.channel_lanes * pooling.class_channels();
  while (!reads.packed && tiling.slice_width > kMinStridedLoads * tiling.channel_lanes &&
         lanes / tiling.slice_width < kResidentWarps * kWarp) {
    tiling.slice_width /= 2;
  }
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);

  const int rounds = ceil_div(items, table ? kWarp : kWarp / tiling.channel_lanes);
  const int64_t wanted = std::min<int64_t>(ceil_div<int64_t>(kEnoughWarps, tiling.outputs * tiling.slices), kMaxChunks);
  tiling.chunks = ceil_div(rounds, ceil_div(rounds, static_cast<int>(wanted)));
  tiling.chunk_items = ceil_div(items, tiling.chunks);
  return tiling;
}

bool suits_merging(const Pooling& pooling) {
  const PerAxis<int> ratio = pooling.sampling.ratio;
  const PerAxis<int> parts = pooling.deformation.parts;
  return pooling.is(BinKind::Deformable) && pooling.averages() && parts.y == pooling.sampling.bins.y &&
         parts.x == pooling.sampling.bins.x && std::min(ratio.y, ratio.x) > 0 &&
         std::max(ratio.y, ratio.x) <= kMaxMergedRatio &&
         pooling.box_gradient_elements() <= std::numeric_limits<int>::max();
}

CudaBoxGradientPlan plan_merged(const Pooling& pooling, int element_size, const MapReads& reads) {
  const int pack = reads.packed ? kPackBytes / element_size : 1;
  BoxGradientTiling tiling = {{1, 1}, reads.channels_last};
  tiling.channel_lanes =
      power_of_two_from(ceil_div(pooling.class_channels(), pack), reads.channels_last ? kWarp : kPlaneChannelLanes);
  tiling.slice_width = tiling.channel_lanes * channels_of_lane(reads, element_size);
  tiling.outputs = pooling.box_gradient_elements() / 2;
  return {BoxGradientBins::Average,
          reads.packed ? BoxGradientKernel::MergedPacked : BoxGradientKernel::MergedStrided,
          reads.reason,
          reads,
          tiling,
          grid_of(ceil_div<int64_t>(tiling.outputs, kMergedBins))};
}

}  // namespace

CudaBoxGradientPlan cuda_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& /*device*/) {
  const BoxGradientBins bins = box_gradient_bins(pooling);
  MapReads reads = cuda_map_reads(pooling, element_size(dtype));
  if (reads.packed && !has_packed_products(element_size(dtype))) {
    reads.packed = false;
    reads.reason = "bytes are read one by one";
  }
  if (suits_merging(pooling)) {
    return plan_merged(pooling, element_size(dtype), reads);
  }
  const PerAxis<int> ratio = pooling.sampling.ratio;
  const BoxGradientKernel with_table = reads.packed ? BoxGradientKernel::TablePacked : BoxGradientKernel::TableStrided;
  const BoxGradientKernel direct = reads.packed ? BoxGradientKernel::DirectPacked : BoxGradientKernel::DirectStrided;
  const bool table =
      is_built(bins, with_table) && std::min(ratio.y, ratio.x) > 0 && std::max(ratio.y, ratio.x) <= kMaxTableRatio;
  const BoxGradientTiling tiling = tile_box_gradient(pooling, element_size(dtype), reads, table);
  const int64_t warps = tiling.outputs * tiling.slices * tiling.chunks;
  return {bins,         table ? with_table : direct,
          reads.reason, reads,
          tiling,       grid_of(ceil_div<int64_t>(warps, kBoxGradientThreads / kWarp))};
}

CudaBoxTangentPlan cuda_box_tangent(const Pooling& pooling, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  return {box_gradient_bins(pooling), pooling.maps[0].pixels.channel == 1, "these bins have one kernel"};
}

}  // namespace roi_ops::select
