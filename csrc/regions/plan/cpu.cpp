#include "regions/plan/cpu.h"

#include "core/blocked_sum.h"
#include "core/serial.h"

namespace roi_ops::select {
namespace {

// Wide slices share the work on taps among more channels. Narrow ones keep many threads busy on less memory.
constexpr int kWideSlice = 32;
constexpr int kNarrowSlice = 16;
constexpr int64_t kLargeCacheBytes = 1 << 20;    // an L2 cache that holds the panels and tiles of twice as wide a slice
constexpr int kTasksPerThread = 4;               // evens out tasks of different size
constexpr int kMinCopyBatches = 2;               // so that a copy is about half of the map at most
constexpr int kMaxCopiedElementsPerOutput = 64;  // fewer outputs read too little of the map to repay a copy

constexpr int kGradientSlice = 64;  // box gradients redo their costly geometry for each slice

// A panel costs time for each pixel of the map, and a gather for each tap of each channel.
constexpr int kPixelsPerGatheredTap = 4;
constexpr int kAdaptiveTaps = 4;  // along an axis of a bin: a guess, since only the boxes tell

// Vectors compare each pixel of a bin with the argmax. That beats following each argmax, up to about this many pixels
// for each channel of a vector.
constexpr int64_t kMaxComparedPixels = 64;
constexpr int kMaxArgmaxChannels = 4;  // which would leave most of a vector idle

constexpr int64_t kMinTileLines = 4;  // bins that straddle two tiles are visited by both
// Each tile works out the geometry of its boxes anew, so tiles grow with the boxes to keep the cost linear.
constexpr int kMaxTilesPerBox = 8;
// With so few bytes in a pixel that is most of the work, and a tile grows as large as a box. It gains up to 2×.
constexpr int64_t kNarrowPixelBytes = 16;
// An upright box soon finds its samples on a tile, or that it has none. So it is cut much finer before its tiles
// outgrow the L3 cache, which gains up to 2×.
constexpr int64_t kSharedCacheTileBytes = 2 << 20;
constexpr int kMaxTilesPerUprightBox = 256;
// For scratch memory: a tile stays under this size, or else the tiles of all threads under this share of the maps.
constexpr int64_t kMaxTileBytes = 1 << 20;
constexpr int64_t kMapBytesPerTileByte = 2;

constexpr const char* kCopyReason = "position-sensitive channels of a channels_last map lie a cache line apart";

bool is_channels_last(const Pooling& pooling, const Map& map) {
  return map.pixels.channel * pooling.planes() == 1;
}

// The copy transposes squares of as many planes as a vector has lanes.
bool wants_contiguous_copy(const Pooling& pooling, const CpuFacts& cpu) {
  const Map& map = pooling.maps[0];
  return pooling.planes() >= cpu.float_lanes && pooling.deformation.classes == 1 && pooling.channels > 1 &&
         map.pixels.channel == 1 && map.pixels.row == map.pixels.column * map.size.x;
}

int wide_slice(const CpuFacts& cpu) {
  return cpu.cache_bytes >= kLargeCacheBytes ? 2 * kWideSlice : kWideSlice;
}

Pooling with_channels(Pooling pooling, int channels) {
  pooling.channels = channels;
  return pooling;
}

int copy_channels(const Pooling& pooling) {
  return ceil_div(pooling.channels, std::max(kMinCopyBatches, ceil_div(pooling.channels, kWideSlice)));
}

CpuReadPlan plan_reads(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu, bool slices_in_order) {
  const bool serial = is_serial(pooling.map_elements(), pooling.pooled_elements());
  const bool channels_last = std::all_of(pooling.maps, pooling.maps + pooling.map_count,
                                         [&](const Map& map) { return is_channels_last(pooling, map); });
  const bool in_place = channels_last && pooling.class_channels() >= cpu.lanes(dtype);
  if (in_place) {
    return {CpuReads::InPlace, "the maps are channels_last", serial, pooling.channels, pooling.class_channels()};
  }
  CpuReadPlan plan = {CpuReads::Panels,
                      channels_last ? "there are too few channels for a vector" : "the channels of a bin lie apart",
                      serial, pooling.channels};
  const bool copies = wants_contiguous_copy(pooling, cpu) &&
                      pooling.map_elements() <= kMaxCopiedElementsPerOutput * pooling.pooled_elements();
  if (copies) {
    plan = {CpuReads::CopiedPanels, kCopyReason, serial, copy_channels(pooling)};
  }
  // The slices of a gradient must not depend on the threads, or its bits would.
  const Pooling batch = with_channels(pooling, plan.copy_channels);
  plan.slice_width = slices_in_order ? kGradientSlice : wide_slice(cpu);
  const int64_t tasks = kTasksPerThread * (serial ? 1 : cpu.threads);
  while (!slices_in_order && plan.slice_width > kNarrowSlice &&
         slice_count(batch, plan.slice_width) * pooling.images < tasks) {
    plan.slice_width /= 2;
  }
  plan.caches_taps = !slices_in_order && slice_count(batch, plan.slice_width) > batch.deformation.classes;
  plan.slices_in_order = slices_in_order;
  return plan;
}

// About how many pixels the bins of a call read in each channel.
double taps_of(const Pooling& pooling) {
  const auto along_axis = [](int ratio) { return ratio > 0 ? 2.0 * ratio : kAdaptiveTaps; };
  const PerAxis<int> ratio = pooling.sampling.ratio;
  return along_axis(ratio.y) * along_axis(ratio.x) * static_cast<double>(pooling.pooled_elements());
}

bool goes_by_argmax(const Pooling& pooling) {
  if (!pooling.is(BinKind::Pixels) || pooling.averages()) {
    return false;
  }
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

CpuReadPlan cpu_forward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu) {
  const CpuReadPlan plan = cpu_box_tangent(pooling, dtype, cpu);
  const int width = std::min(kGatheredChannels, cpu.lanes(dtype));
  // An adaptive bin can hold any number of pixels, which a panel would read with fewer, wider loads.
  const bool fixed_ratio = pooling.sampling.ratio.y > 0 && pooling.sampling.ratio.x > 0;
  const double taps = taps_of(pooling);
  const bool sparse = (fixed_ratio || pooling.class_channels() <= width) &&
                      kPixelsPerGatheredTap * taps <= static_cast<double>(pooling.map_elements());
  const bool one_channel = pooling.class_channels() == 1;
  if (plan.reads == CpuReads::InPlace || !(sparse || one_channel)) {
    return plan;
  }
  return {CpuReads::Gathered, sparse ? "the bins read little of the maps" : "there is one channel",
          plan.serial || (fixed_ratio && taps <= kGrain), pooling.channels, width};
}

CpuReadPlan cpu_box_tangent(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu) {
  return plan_reads(pooling, dtype, cpu, /*slices_in_order=*/false);
}

CpuBoxGradientPlan cpu_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu) {
  const int block =
      pooling.deformation.classes > 1 ? pooling.channels : std::min(pooling.channels, kBlockTerms * cpu.float_lanes);
  const auto plan_block = [&](int channels) {
    return plan_reads(with_channels(pooling, channels), dtype, cpu, /*slices_in_order=*/true);
  };
  return {plan_block(block), block, plan_block((pooling.channels - 1) % block + 1)};
}

CpuBackwardPlan cpu_backward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu) {
  const bool serial = is_serial(pooling.map_elements(), pooling.pooled_elements());
  CpuBackwardPlan plan = {CpuWrites::Tiles, "tiles can be written to the gradient as it lies", serial,
                          pooling.channels};
  const bool copies = wants_contiguous_copy(pooling, cpu);
  if (copies) {
    plan = {CpuWrites::CopiedTiles, kCopyReason, serial, copy_channels(pooling)};
  }
  const bool by_argmax = goes_by_argmax(pooling);
  if (by_argmax) {
    plan = {CpuWrites::Argmax, "there are few channels, or the bins may be large", serial, pooling.channels};
  }
  const Pooling batch = with_channels(pooling, plan.copy_channels);
  for (int index = 0; index < pooling.map_count; ++index) {
    const Map& map = pooling.maps[index];
    // Each slice places every sample of a rotated box anew.
    const int transposed_width = wide_slice(cpu) * (pooling.is(BinKind::Rotated) ? 2 : 1);
    const int width =
        std::min(batch.class_channels(), is_channels_last(batch, map) && !by_argmax ? kWidestSlice : transposed_width);
    const int pixel_bytes = by_argmax ? width * element_size(c10::kDouble)
                                      : tile_lanes(batch, width, cpu.lanes(dtype)) * compute_size(element_size(dtype));
    plan.maps[index] = tile_map(batch, map, dtype, width, pixel_bytes, serial ? 1 : cpu.threads, cpu.cache_bytes);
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
