#include "select/cpu_pooling.h"

#include "common/blocked_sum.h"
#include "select/cpu_threads.h"

namespace roi_ops::select {
namespace {

// Wide slices share the work on taps among more channels. Narrow ones keep many threads busy on less memory.
constexpr int kWideSlice = 32;
constexpr int kNarrowSlice = 16;
constexpr int kChannelsLastSlice = 256;          // needs no transposing, so only the size of a tile limits it
constexpr int kTasksPerThread = 4;               // evens out tasks of different size
constexpr int kMinCopyBatches = 2;               // so that a copy is about half of the map at most
constexpr int kMaxCopiedElementsPerOutput = 64;  // fewer outputs read too little of the map to repay a copy

constexpr int64_t kTileBytesInCache = 384 << 10;  // for an L2 cache of 512 KB or more
constexpr int64_t kMinTileRows = 4;               // bins that straddle two tiles are visited by both
// Rows are cut only if a tile would be larger than this, and the threads' tiles together this share of the maps.
constexpr int64_t kMaxTileBytes = 512 << 10;
constexpr int64_t kMapBytesPerTileByte = 16;

constexpr const char* kCopyReason = "position-sensitive channels of a channels_last map lie a cache line apart";

int lanes_of(c10::ScalarType dtype, const CpuFacts& cpu) {
  return dtype == c10::kDouble ? cpu.double_lanes : cpu.float_lanes;
}

bool is_channels_last(const Pooling& pooling, const Map& map) {
  return map.pixels.channel * pooling.planes() == 1;
}

// The copy transposes squares of as many planes as a vector has lanes.
bool wants_contiguous_copy(const Pooling& pooling, const CpuFacts& cpu) {
  const Map& map = pooling.maps[0];
  return pooling.planes() >= cpu.float_lanes && pooling.deformation.classes == 1 && pooling.channels > 1 &&
         map.pixels.channel == 1 && map.pixels.row == map.pixels.column * map.size.x;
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
  const bool in_place = channels_last && pooling.class_channels() >= lanes_of(dtype, cpu);
  if (in_place) {
    return {CpuReads::InPlace, "the maps are channels_last", serial};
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
  const bool plenty = slice_count(batch, kWideSlice) * pooling.images >= kTasksPerThread * (serial ? 1 : cpu.threads);
  plan.slice_width = plenty || slices_in_order ? kWideSlice : kNarrowSlice;
  plan.caches_taps = batch.class_channels() > plan.slice_width;
  plan.slices_in_order = slices_in_order;
  return plan;
}

CpuMapTiling tile_map(const Pooling& pooling, const Map& map, c10::ScalarType dtype, int lanes, int64_t threads) {
  const int size = element_size(dtype);
  const int slice_width =
      std::min(pooling.class_channels(), is_channels_last(pooling, map) ? kChannelsLastSlice : kWideSlice);
  const int64_t row_bytes = int64_t{ceil_div(slice_width, lanes)} * lanes * compute_size(size) * map.size.x;
  const int64_t layers = slice_count(pooling, slice_width) * pooling.images * pooling.map_count;
  const int64_t height = std::min(std::max(kTileBytesInCache / row_bytes, kMinTileRows),
                                  ceil_div<int64_t>(map.size.y, ceil_div(kTasksPerThread * threads, layers)));
  const int64_t max_bytes = std::max(kMaxTileBytes, pooling.map_elements() * size / (kMapBytesPerTileByte * threads));
  const int64_t width = ceil_div<int64_t>(map.size.x, ceil_div(height * row_bytes, max_bytes));
  return {slice_width, {static_cast<int>(height), static_cast<int>(width)}};
}

}  // namespace

CpuReadPlan cpu_forward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu) {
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
  const Pooling batch = with_channels(pooling, plan.copy_channels);
  for (int map = 0; map < pooling.map_count; ++map) {
    plan.maps[map] = tile_map(batch, pooling.maps[map], dtype, lanes_of(dtype, cpu), serial ? 1 : cpu.threads);
  }
  return plan;
}

}  // namespace roi_ops::select
