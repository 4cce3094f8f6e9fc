#include "core/blocked_sum.h"
#include "regions/engines.h"

namespace roi_ops::select {
namespace {

// The channels of a slice. Wide slices share the work on taps among more channels, and narrow ones make more tasks.
constexpr int kWideSlice = 32;
constexpr int kNarrowSlice = 16;
constexpr int64_t kLargeCacheBytes = 1 << 20;  // an L2 cache of this size has room for slices twice as wide
constexpr int kGradientSlice = 64;             // wider, since box gradients redo their costly geometry for each slice
constexpr int kTasksPerThread = 4;             // which evens out tasks of different size

// A contiguous copy of position-sensitive planes pays if the map is at most this many times the size of the result.
constexpr int kMaxCopiedElementsPerOutput = 64;

// Packing a panel costs time for each pixel of the map, and gathering costs this many times as much for each tap.
constexpr int kPixelsPerGatheredTap = 4;
constexpr int kAdaptiveTaps = 4;  // along an axis of an adaptive bin: a guess, since only the boxes tell

// RoIPool's backward pass compares each pixel of a bin with a vector of argmaxes. Following each argmax on its own is
// faster if a bin may have more pixels than this for each channel of the vector, or if most of the vector would be
// idle.
constexpr int64_t kMaxComparedPixels = 64;
constexpr int kMaxArgmaxChannels = 4;

constexpr int64_t kMinTileLines = 4;  // since a bin that straddles two tiles is visited by both
// Each tile works out the geometry of its boxes anew. To keep the cost linear, tiles grow until an average box meets
// only this many.
constexpr int kMaxTilesPerBox = 8;
// If a pixel has no more bytes than this, that geometry is most of the work, and a tile grows as large as a box.
constexpr int64_t kNarrowPixelBytes = 16;
// An upright box finds its samples on a tile quickly. So its tiles stop growing at a size that stays in the L3 cache,
// until a box meets kMaxTilesPerUprightBox of them.
constexpr int64_t kSharedCacheTileBytes = 2 << 20;
constexpr int kMaxTilesPerUprightBox = 256;
// For the bound on scratch memory, a tile is at most 1 MB, or else the tiles of all threads are at most half the maps.
constexpr int64_t kMaxTileBytes = 1 << 20;
constexpr int64_t kMapBytesPerTileByte = 2;

constexpr const char* kCopyReason = "position-sensitive channels of a channels_last map lie a cache line apart";

bool is_channels_last(const Pooling& pooling, const Map& map) {
  return map.pixels.channel * pooling.planes() == 1;
}

bool can_copy_planes(const Pooling& pooling) {
  const Map& map = pooling.maps[0];
  return pooling.planes() > 1 && map.pixels.channel == 1 && map.pixels.row == map.pixels.column * map.size.x;
}

// The copy transposes squares of as many planes as a vector has lanes.
bool suits_copy(const Pooling& pooling, const CpuFacts& cpu) {
  return pooling.planes() >= cpu.float_lanes && pooling.channels > 1;
}

int wide_slice(const CpuFacts& cpu) {
  return cpu.cache_bytes >= kLargeCacheBytes ? 2 * kWideSlice : kWideSlice;
}

// About how many pixels the bins of a call read, in all channels.
double taps_of(const Pooling& pooling) {
  const auto along_axis = [](int ratio) { return ratio > 0 ? 2.0 * ratio : kAdaptiveTaps; };
  const PerAxis<int> ratio = pooling.sampling.ratio;
  return along_axis(ratio.y) * along_axis(ratio.x) * static_cast<double>(pooling.pooled_elements());
}

enum class ReadPass : int8_t { Forward, Tangent, Gradient };

CpuReadPlan plan_reads(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu, ReadPass pass,
                       Choices& choices) {
  const bool channels_last = std::all_of(pooling.maps, pooling.maps + pooling.map_count,
                                         [&](const Map& map) { return is_channels_last(pooling, map); });
  // An adaptive bin can hold any number of pixels, which a panel would read with fewer, wider loads.
  const bool fixed_ratio = pooling.sampling.ratio.y > 0 && pooling.sampling.ratio.x > 0;
  const int gathered_channels = std::min(kGatheredChannels, cpu.lanes(dtype));
  const double taps = taps_of(pooling);
  const bool sparse = (fixed_ratio || pooling.class_channels() <= gathered_channels) &&
                      kPixelsPerGatheredTap * taps <= static_cast<double>(pooling.map_elements());
  const bool copy_pays =
      suits_copy(pooling, cpu) && pooling.map_elements() <= kMaxCopiedElementsPerOutput * pooling.pooled_elements();
  const bool forward = pass == ReadPass::Forward;
  CpuReadPlan plan = {choices.pick<CpuReads>({
      {CpuReads::InPlace, "in_place", channels_last && pooling.class_channels() >= cpu.lanes(dtype), true,
       "the maps are channels_last"},
      {CpuReads::Gathered, "gathered", forward, sparse, "the bins read little of the maps"},
      {CpuReads::Gathered, "gathered", forward, pooling.class_channels() == 1, "there is one channel"},
      {CpuReads::CopiedPanels, "copied_panels", can_copy_planes(pooling), copy_pays, kCopyReason},
      {CpuReads::Panels, "panels", true, true, "the channels of a bin do not lie together in whole vectors"},
  })};
  plan.serial = is_serial(pooling.map_elements(), pooling.pooled_elements());
  if (plan.reads == CpuReads::InPlace) {
    plan.slice_width = pooling.class_channels();
  } else if (plan.reads == CpuReads::Gathered) {
    plan.slice_width = gathered_channels;
    plan.serial = plan.serial || (fixed_ratio && taps <= kGrain);
  } else if (pass == ReadPass::Gradient) {  // whose slices must not depend on the threads, or its bits would
    plan.slice_width = kGradientSlice;
    plan.slices_in_order = true;
  } else {
    plan.slice_width = wide_slice(cpu);
    const int64_t tasks = kTasksPerThread * (plan.serial ? 1 : cpu.threads);
    while (plan.slice_width > kNarrowSlice && slice_count(pooling, plan.slice_width) * pooling.images < tasks) {
      plan.slice_width /= 2;
    }
    plan.caches_taps = slice_count(pooling, plan.slice_width) > pooling.deformation.classes;
  }
  return plan;
}

bool suits_argmax(const Pooling& pooling) {
  const PerAxis<int> size = pooling.maps[0].size;
  const PerAxis<int> bins = pooling.sampling.bins;
  const int64_t largest_bin = int64_t{ceil_div(size.y, bins.y)} * ceil_div(size.x, bins.x);
  return pooling.channels <= kMaxArgmaxChannels ||
         largest_bin > kMaxComparedPixels * std::min(pooling.channels, kNarrowSlice);
}

CpuMapTiling tile_map(const Pooling& pooling, const Map& map, c10::ScalarType dtype, int slice_width,
                      int64_t pixel_bytes, int64_t threads, int64_t cache_bytes) {
  const Dim axis = band_axis(map.size);
  const int64_t line_bytes = pixel_bytes * (axis == Dim::Y ? map.size.x : map.size.y);
  const int64_t layers = slice_count(pooling, slice_width) * pooling.images * pooling.map_count;
  const int64_t max_bytes =
      std::max(kMaxTileBytes, pooling.map_elements() * element_size(dtype) / (kMapBytesPerTileByte * threads));
  const int64_t for_threads = ceil_div<int64_t>(along(axis, map.size), ceil_div(kTasksPerThread * threads, layers));
  const int64_t max_lines = std::clamp<int64_t>(max_bytes / line_bytes, 1, for_threads);
  const int64_t in_cache =
      std::min(std::max(std::min(cache_bytes * 3 / 4, kMaxTileBytes) / line_bytes, kMinTileLines), max_lines);
  const int64_t in_shared_cache =
      pooling.is(BinKind::Upright) ? std::min(kSharedCacheTileBytes / line_bytes, max_lines) : max_lines;
  return {slice_width,
          static_cast<int>(in_cache),
          static_cast<int>(in_shared_cache),
          static_cast<int>(max_lines),
          pixel_bytes <= kNarrowPixelBytes ? 1 : kMaxTilesPerBox,
          pooling.is(BinKind::Upright) && along(axis, pooling.sampling.ratio) > 0};
}

}  // namespace

CpuReadPlan cpu_forward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu, Choices& choices) {
  return plan_reads(pooling, dtype, cpu, ReadPass::Forward, choices);
}

CpuReadPlan cpu_box_tangent(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu, Choices& choices) {
  return plan_reads(pooling, dtype, cpu, ReadPass::Tangent, choices);
}

CpuBoxGradientPlan cpu_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu,
                                    Choices& choices) {
  const int block =
      pooling.deformation.classes > 1 ? pooling.channels : std::min(pooling.channels, kBlockTerms * cpu.float_lanes);
  const auto plan_block = [&](int channels, Choices& own) {
    Pooling part = pooling;
    part.channels = channels;
    return plan_reads(part, dtype, cpu, ReadPass::Gradient, own);
  };
  Choices unlogged;
  return {plan_block(block, choices), block, plan_block((pooling.channels - 1) % block + 1, unlogged)};
}

CpuBackwardPlan cpu_backward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu, Choices& choices) {
  CpuBackwardPlan plan = {choices.pick<CpuWrites>({
      {CpuWrites::Argmax, "argmax", pooling.is(BinKind::Pixels) && !pooling.averages(), suits_argmax(pooling),
       "there are few channels, or the bins may be large"},
      {CpuWrites::CopiedTiles, "copied_tiles", can_copy_planes(pooling), suits_copy(pooling, cpu), kCopyReason},
      {CpuWrites::Tiles, "tiles", true, true, "tiles can be written to the gradient as it lies"},
  })};
  plan.serial = is_serial(pooling.map_elements(), pooling.pooled_elements());
  const bool by_argmax = plan.writes == CpuWrites::Argmax;
  for (int index = 0; index < pooling.map_count; ++index) {
    const Map& map = pooling.maps[index];
    // Rotated boxes get wider slices, since each slice places all their samples anew.
    const int transposed_width = wide_slice(cpu) * (pooling.is(BinKind::Rotated) ? 2 : 1);
    const int width = std::min(pooling.class_channels(),
                               is_channels_last(pooling, map) && !by_argmax ? kWidestSlice : transposed_width);
    const int pixel_bytes = by_argmax
                                ? width * element_size(c10::kDouble)
                                : tile_lanes(pooling, width, cpu.lanes(dtype)) * compute_size(element_size(dtype));
    plan.maps[index] =
        tile_map(pooling, map, dtype, width, pixel_bytes, plan.serial ? 1 : cpu.threads, cpu.cache_bytes);
  }
  return plan;
}

CpuTileLines tile_lines(const CpuMapTiling& tiling, int64_t mean_reach) {
  const int64_t cached =
      std::max<int64_t>(tiling.lines_in_shared_cache, tiling.lists_boxes ? 0 : mean_reach / kMaxTilesPerUprightBox);
  const int64_t tile =
      std::clamp<int64_t>(std::min(mean_reach / tiling.tiles_per_box, cached), tiling.lines_in_cache, tiling.max_lines);
  const int64_t task =
      tiling.lists_boxes ? std::clamp<int64_t>(mean_reach / kMaxTilesPerBox, tile, tiling.max_lines) : tile;
  return {static_cast<int>(tile), static_cast<int>(task / tile * tile)};
}

}  // namespace roi_ops::select
