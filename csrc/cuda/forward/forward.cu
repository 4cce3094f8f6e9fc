// Pooling on CUDA.
//
// A block owns a patch of one box's bins and a slice of channels. It picks the map and builds the taps in shared
// memory, then its threads share out bins and channels in the way that makes a warp's reads neighbours: across
// channels where those lie together, and across the bins of a row where they do not. Pixels that neighbouring bins
// share are re-read from L1. Blocks segment slice by slice, so that overlapping boxes find each other's pixels in L2.
#include <c10/util/ArrayRef.h>

#include <algorithm>
#include <limits>

#include "cuda/common/channels_last.h"
#include "cuda/common/runtime.h"
#include "cuda/engines.h"
#include "cuda/forward/without_table.cuh"

namespace roi_ops::cuda {
namespace {

constexpr int kMaxThreads = 256;
constexpr int kEnoughBlocks = 1024;
constexpr int kMaxLists = 64;
constexpr int kTableBytes = 16 << 10;
constexpr int kStagingBytes = 28 << 10;

__device__ Range piece(int index, int width, int end) {
  return {index * width, index * width + lesser(width, end - index * width)};
}

__device__ Patch patch_of_block(const Pooling& pooling, const Tiling& tiling) {
  unsigned index = blockIdx.x;
  const auto next_digit = [&index](unsigned base) {
    if (base == 1) {
      return 0;
    }
    const unsigned digit = index % base;
    index /= base;
    return static_cast<int>(digit);
  };
  Patch patch;
  patch.bins.x = piece(next_digit(tiling.patches.x), tiling.patch.x, pooling.sampling.bins.x);
  patch.bins.y = piece(next_digit(tiling.patches.y), tiling.patch.y, pooling.sampling.bins.y);
  patch.row = next_digit(pooling.boxes.count);
  patch.offset_class = next_digit(pooling.deformation.classes);
  const int class_channels = pooling.class_channels();
  const Range slice = piece(static_cast<int>(index), tiling.slice_width, class_channels);
  patch.channels = {patch.offset_class * class_channels + slice.begin, patch.offset_class * class_channels + slice.end};
  return patch;
}

template <class Bin, bool Uniform, class T = typename Bin::T, class S = typename Bin::Reader::Stored>
__global__ __launch_bounds__(kMaxThreads, sizeof(T) == 8 ? 2
                                          : Bin::kChannels == 1
                                              ? 4
                                              : 3) void pool_kernel(const __grid_constant__ Pooling pooling,
                                                                    const __grid_constant__ Tiling tiling) {
  __shared__ BlockBox<T> source;
  extern __shared__ __align__(16) unsigned char memory[];
  const Patch patch = patch_of_block(pooling, tiling);
  const int pitch = (patch.bins.y.size() * patch.bins.x.size()) | 1;
  const BlockMemory<Bin> shared = {
      {&source, reinterpret_cast<TapList<T>*>(memory), reinterpret_cast<Tap<T>*>(memory + tiling.taps_offset),
       tiling.list_capacity},
      {reinterpret_cast<S*>(memory + tiling.staging_offset), tiling.vectors, pitch},
      {reinterpret_cast<int*>(memory + tiling.staged_argmax_offset), tiling.vectors, pitch}};
  const ThreadCoord coord = thread_coord(tiling);
  if constexpr (!Bin::kTabulated) {
    if (threadIdx.x == 0) {
      source.box = decode_box<T>(pooling, patch.row);
      Bin::prepare(pooling, source);
    }
    __syncthreads();
  } else if (ROI_OPS_RARELY(tiling.list_capacity == 0 ||
                            __syncthreads_or(shared.table.template fill<Uniform>(pooling, patch)) != 0)) {
    pool_without_table<S, Uniform, Bin::kHasArgmax>(pooling, patch);
    return;
  }
  const int first = patch.channels.begin + coord.vector * tiling.vector_step;
  const bool active = coord.vector < tiling.vectors && coord.column < patch.bins.x.size();
  if constexpr (Bin::Reader::kPacked) {
    if (active && first < patch.channels.end) {
      pool_segment<Bin, Uniform>(pooling, tiling, patch, shared, coord, first);
    }
    if (tiling.staged) {
      __syncthreads();
      shared.staged.write(pooling.pooled, patch);
      if (Bin::kHasArgmax && tiling.stages_argmax) {
        shared.staged_argmax.write(pooling.argmax, patch);
      }
    }
  } else {
#pragma unroll 1
    for (int channel = first; active && channel < patch.channels.end; channel += tiling.vectors * Bin::kChannels) {
      pool_segment<Bin, Uniform>(pooling, tiling, patch, shared, coord, channel);
    }
  }
}

// The size of equal pieces of `total` that are no larger than `most`.
int even_piece(int total, int most) {
  return ceil_div(total, ceil_div(total, std::max(most, 1)));
}

// The taps that a list needs, if adaptive boxes overhang the maps by little. Zero if a table cannot address an image.
int wanted_taps(const Pooling& pooling) {
  const Sampling& sampling = pooling.sampling;
  const auto of_axis = [&](int size, int bins, int ratio) -> int64_t {
    return ratio > 0 ? 2 * ratio : (size * 3 / 2 / bins + 4) * (pooling.averages() ? 1 : 2);
  };
  const auto of_solid = [&](const VolumeAxis& axis) { return of_axis(axis.size, axis.bins, axis.ratio); };
  int64_t taps = 0;
  for (const Map& map : c10::ArrayRef(pooling.maps, pooling.map_count)) {
    const int64_t span = map.pixels.offset(0, int64_t{pooling.channels} * pooling.planes(), map.size.y, map.size.x);
    if (span > std::numeric_limits<int>::max()) {
      return 0;
    }
    const int64_t rows = sampling.form == BoxForm::Box3d
                             ? of_solid(sampling.volume.z) * (of_solid(sampling.volume.y) + 1)
                             : of_axis(map.size.y, sampling.bins.y, sampling.ratio.y);
    taps = std::max({taps, rows, of_axis(map.size.x, sampling.bins.x, sampling.ratio.x)});
  }
  return static_cast<int>(std::min<int64_t>(taps, kTableBytes));
}

template <class Bin>
Tiling choose_tiling(const Pooling& pooling, bool channels_last) {
  using S = typename Bin::Reader::Stored;
  const PerAxis<int> bins = pooling.sampling.bins;
  const int needed_slots = ceil_div(pooling.class_channels(), Bin::kChannels);
  const int seats = kMaxThreads;
  const int64_t box_count = pooling.boxes.count;
  Tiling tiling = {};
  tiling.channels_fastest = channels_last;
  tiling.stages_argmax =
      Bin::Reader::kPacked && pooling.writes_argmax() && !holds_packs(pooling.argmax, Bin::kChannels, sizeof(int));
  tiling.staged =
      tiling.stages_argmax || (Bin::Reader::kPacked && !holds_packs(pooling.pooled, Bin::kChannels, sizeof(S)));
  // A staged result leaves fastest in whole rows.
  const int most_slots = tiling.staged && bins.x > 8 ? kWarp / 2 : kWarp;
  tiling.vectors = channels_last ? even_piece(needed_slots, most_slots) : 1;
  tiling.patch.x = even_piece(bins.x, std::min(seats / tiling.vectors, kWarp));
  tiling.patches.x = ceil_div(bins.x, tiling.patch.x);
  int rounds = 1;  // of channels, for each thread
  if (!channels_last) {
    // Short segments ask for all rows of a plane at once, which hides more latency than long ones save in reads.
    const int segments = std::min(bins.y, 4);
    tiling.vectors = std::clamp(seats / (tiling.patch.x * segments), 1, needed_slots);
    const int turns = ceil_div(needed_slots, tiling.vectors);
    rounds = even_piece(turns, static_cast<int>(std::min<int64_t>(box_count * turns / kEnoughBlocks, 4)));
  }
  tiling.slice_width = rounds * tiling.vectors * Bin::kChannels;
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);

  const int most_runs = seats / (tiling.vectors * tiling.patch.x);
  int most_rows = pooling.deformed() ? kMaxLists / 2 / tiling.patch.x : kMaxLists / 2;
  if (tiling.staged) {
    const int bin_bytes = tiling.slice_width * static_cast<int>(sizeof(S) + (tiling.stages_argmax ? sizeof(int) : 0));
    most_rows = std::min(most_rows, (kStagingBytes / bin_bytes - 1) / tiling.patch.x);
  }
  if (pooling.sampling.form == BoxForm::Box3d) {  // its lists are long
    most_rows = std::min<int>(most_rows,
                              kTableBytes / sizeof(Tap<typename Bin::T>) / (wanted_taps(pooling) + 2) - tiling.patch.x);
  }
  // Short patches make enough blocks out of little work.
  const int64_t block_rows = box_count * tiling.patches.x * tiling.slices * bins.y;
  most_rows = static_cast<int>(std::min<int64_t>(most_rows, std::max<int64_t>(most_runs, block_rows / kEnoughBlocks)));
  tiling.patch.y = even_piece(bins.y, most_rows);
  tiling.patches.y = ceil_div(bins.y, tiling.patch.y);
  tiling.segment_length = ceil_div(tiling.patch.y, most_runs);
  tiling.segments = ceil_div(tiling.patch.y, tiling.segment_length);

  const bool alternating = channels_last && !Bin::Reader::kPacked;
  tiling.vector_step = alternating ? 1 : Bin::kChannels;
  tiling.channel_step = alternating ? tiling.vectors : 1;
  return tiling;
}

template <class Bin, bool Uniform = true, class T = typename Bin::T>
void launch(const Pooling& pooling, bool channels_last) {
  Tiling tiling = choose_tiling<Bin>(pooling, channels_last);
  const PerAxis<int> counts = list_counts(pooling, tiling.patch.y, tiling.patch.x);
  const int lists = Bin::kTabulated ? counts.y + counts.x : 0;
  const int wanted = std::min<int>(wanted_taps(pooling), kTableBytes / sizeof(Tap<T>) / (counts.y + counts.x) - 1);
  tiling.list_capacity = wanted > 0 ? wanted | 1 : 0;  // odd, to spread the lists over the banks
  tiling.taps_offset = ceil_div<int>(lists * sizeof(TapList<T>), sizeof(Tap<T>)) * sizeof(Tap<T>);
  tiling.staging_offset = tiling.taps_offset + sizeof(Tap<T>) * lists * tiling.list_capacity;
  const size_t staged = tiling.staged ? tiling.slice_width * (tiling.patch.y * tiling.patch.x + 1) : 0;
  tiling.staged_argmax_offset = tiling.staging_offset + staged * sizeof(typename Bin::Reader::Stored);

  const unsigned grid = grid_of(int64_t{pooling.boxes.count} * tiling.patches.y * tiling.patches.x * tiling.slices *
                                pooling.deformation.classes);
  const int threads = ceil_div(tiling.segments * tiling.patch.x * tiling.vectors, kWarp) * kWarp;
  const size_t bytes = tiling.staged_argmax_offset + (tiling.stages_argmax ? staged * sizeof(int) : 0);
  pool_kernel<Bin, Uniform><<<grid, threads, bytes, current_stream()>>>(pooling, tiling);
  check_launch();
}

template <class S>
void pool(const ReadableMaps& maps) {
  const Pooling& pooling = maps.pooling;
  const bool channels_last = maps.channels_last;
  const bool packed = maps.packed;
  using Packed = PackedReader<S>;
  using Four = StridedReader<S, 4>;
  if (pooling.sampling.form == BoxForm::Rotated) {
    packed ? launch<RotatedAverageBin<Packed>>(pooling, true) : launch<RotatedAverageBin<Four>>(pooling, channels_last);
  } else if (!pooling.averages() && pooling.sampling.has_runs()) {
    packed ? launch<PixelMaxBin<Packed>>(pooling, true) : launch<PixelMaxBin<Four>>(pooling, channels_last);
  } else if (!pooling.averages()) {
    packed ? launch<MaxBin<Packed>>(pooling, true) : launch<MaxBin<Four>>(pooling, channels_last);
  } else if (!pooling.sampling.plain() || pooling.deformed() || pooling.planes() > 1) {
    packed ? launch<AverageBin<Packed>, false>(pooling, true) : launch<AverageBin<Four>, false>(pooling, channels_last);
  } else if (packed) {
    launch<AverageBin<Packed>>(pooling, true);
  } else if (pooling.class_channels() == 1) {
    launch<AverageBin<StridedReader<S, 1>>>(pooling, false);
  } else {
    launch<AverageBin<Four>>(pooling, channels_last);
  }
}

}  // namespace

void pool_forward(const Pooling& pooling, c10::ScalarType dtype) {
  if (!try_pool_planes(pooling, dtype)) {
    with_float_type(dtype, [&](auto stored) { pool<decltype(stored)>(ReadableMaps(pooling, sizeof(stored))); });
  }
}

}  // namespace roi_ops::cuda
