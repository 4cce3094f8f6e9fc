// RoIAlign from contiguous maps, with no copy in another layout.
//
// A first kernel writes the taps of each box, once for all channels. Then a block owns one box and a slice of channels,
// and each of its warps takes a few channels and four rows of bins at a time, in two steps.
// 1. A lane loads neighbouring columns of one channel as a vector, and sums them down the taps of each row of bins,
//    with all those loads in flight together. So the warp reads whole pieces of rows.
// 2. A lane takes a bin, and sums across from shared memory. Columns between the taps were loaded, but enter no bin.
#include "core/cuda/dependent_launch.cuh"
#include "regions/cuda/forward/without_table.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {
namespace {

constexpr int kRows = select::kRowsAtOnce;
constexpr int kTaps = select::kGroupTaps;
constexpr int kWarps = select::kRowThreads / kWarp;
constexpr int kMaxColumns = 4 * kWarp;   // of a box on its map, and of all the channels that a warp takes at once
constexpr int kPitch = kMaxColumns + 8;  // the padding with the fewest bank conflicts for 7 × 7 bins
constexpr int kNoTap = -1;

// Some taps of a row or a column of bins, in a form that needs no count. The weights include the bins' scale.
struct TapGroup {
  Pack<int, kTaps> offsets;
  Pack<float, kTaps> weights;
};

// What the first kernel writes for a box. Its groups follow: those of the rows as [rows / kRows][group][kRows], and
// then those of the columns as [group][column].
struct alignas(16) BoxTaps {
  const void* corner;  // the first column that the box reads, in row 0 of channel 0
  int64_t channel_stride;
  int columns;          // that it reads, in whole vectors; 0 if it is too wide, or has too many taps or none
  int vector_columns;   // 4, 2 or 1, as the rows of its map are aligned
  PerAxis<int> groups;  // of a bin

  __device__ TapGroup* of_rows() { return reinterpret_cast<TapGroup*>(this + 1); }
  __device__ TapGroup* of_columns(PerAxis<int> bins) {
    const int before = ceil_div(bins.y, kRows) * kRows * groups.y;
    return of_rows() + before;
  }
};
static_assert(sizeof(BoxTaps) == select::kTapGroupBytes && sizeof(TapGroup) == select::kTapGroupBytes);

using WarpSums = float[kRows][kPitch];
static_assert(sizeof(WarpSums) == select::kRowSumsBytes);

// All threads of the block call it together. Returns whether the taps fit.
__device__ __forceinline__ bool fill_table(const Pooling& pooling, const ForwardTiling& tiling, const Patch& patch,
                                           TapTable<float>& table) {
  __shared__ BlockBox<float> source;
  extern __shared__ __align__(16) unsigned char table_memory[];
  table = {&source, reinterpret_cast<TapList<float>*>(table_memory),
           reinterpret_cast<Tap<float>*>(table_memory + tiling.taps_offset), tiling.list_capacity};
  return __syncthreads_or(table.fill</*Upright=*/true>(pooling, patch)) == 0;
}

// A warp takes a box. Each has room for `pitch` times the size of a group.
// The other kernel waits for it, and fetching its code takes as long as running it, so keep it short.
__global__ __launch_bounds__(kWarp) void write_box_taps(const __grid_constant__ Pooling pooling,
                                                        const __grid_constant__ ForwardTiling tiling, int element_size,
                                                        BoxTaps* boxes, int pitch) {
  trigger_dependent_launch();
  const bool upright_average = pooling.averages() && pooling.is(BinKind::Upright);
  __builtin_assume(upright_average);
  const PerAxis<int> bins = pooling.sampling.bins;
  BoxTaps* result = boxes + int64_t{blockIdx.x} * pitch;
  TapTable<float> table;
  if (!fill_table(pooling, tiling, {static_cast<int>(blockIdx.x), 0, {{0, bins.y}, {0, bins.x}}}, table)) {
    result->columns = 0;
    return;
  }
  const Map& map = pooling.maps[table.source->box.map];
  const Taps<float> y = table[lesser(lane_id(), bins.y - 1)];
  const Taps<float> x = table[bins.y + lesser(lane_id(), bins.x - 1)];
  Range columns = {map.size.x, 0};
  if (x.count > 0) {
    const int ends[] = {x.taps[0].pixel, x.taps[x.count - 1].pixel};
    columns = {lesser(ends[0], ends[1]), greater(ends[0], ends[1]) + 1};
  }
  columns = hull_across_lanes(columns);
  const Range counts = hull_across_lanes({-y.count, x.count});
  const PerAxis<int> groups = {ceil_div(-counts.begin, kTaps), ceil_div(counts.end, kTaps)};
  const int rows = ceil_div(bins.y, kRows) * kRows;
  const Strided& pixels = map.pixels;
  const auto bits = static_cast<int>(reinterpret_cast<uintptr_t>(pixels.data) >> (element_size / 2) | pixels.batch |
                                     pixels.channel | pixels.row | map.size.x);
  const int width = (bits & 3) == 0 ? 4 : 2 - (bits & 1);
  columns = {columns.begin & -width, (columns.end + width - 1) & -width};
  const bool fits = groups.y > 0 && groups.x > 0 && columns.size() <= kMaxColumns &&
                    rows * groups.y + bins.x * groups.x < pitch && (groups.y + groups.x) * kTaps <= kBlockTerms;
  if (lane_id() == 0) {
    *result = {pixels.at<char>(0, 0, 0, 0) + pixels.offset(table.source->box.image, 0, 0, columns.begin) * element_size,
               pixels.channel, fits ? columns.size() : 0, width, groups};
  }
  const auto write_groups = [](const Taps<float>& taps, int first_pixel, int count, TapGroup* to, int step) {
#pragma unroll 1
    for (int first = 0; first < count * kTaps; first += kTaps, to += step) {
      TapGroup group;
#pragma unroll
      for (int k = 0; k < kTaps; ++k) {
        const bool exists = first + k < taps.count;
        group.offsets.values[k] = exists ? taps.taps[first + k].pixel - first_pixel : kNoTap;
        group.weights.values[k] = exists ? taps.taps[first + k].weight * taps.scale : 0;
      }
      *to = group;
    }
  };
  if (fits && lane_id() < rows) {
    write_groups(lane_id() < bins.y ? y : Taps<float>{}, 0, groups.y,
                 result->of_rows() + (lane_id() / kRows * kRows * groups.y + lane_id() % kRows), kRows);
  }
  if (fits && lane_id() < bins.x) {
    write_groups(x, columns.begin, groups.x, result->of_rows() + (rows * groups.y + lane_id()), bins.x);
  }
}

// Step 1, for one group of taps of each row. Later groups are added to `sums`.
template <int Columns, bool First, class S>
__device__ __forceinline__ void sum_down(const S* from, const TapGroup* groups, float* sums) {
  using Bits = Word<sizeof(S) * Columns>;
  using Sums = Word<sizeof(float) * Columns>;
  Bits pixels[kRows][kTaps] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Pack<int, kTaps> offsets = groups[i].offsets;
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      if (offsets.values[k] != kNoTap) {
        pixels[i][k] = load_word<Cache::L1, Bits>(from + offsets.values[k]);
      }
    }
  }
  __syncwarp();  // or the compiler would put off some loads until others have arrived
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const Pack<float, kTaps> weights = groups[i].weights;
    auto& stored = *reinterpret_cast<Sums*>(sums + ptrdiff_t{i} * kPitch);
    Sums word = First ? Sums{} : stored;
    float values[Columns];
    memcpy(values, &word, sizeof(word));
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      RawPack<S> pack = {};
      memcpy(&pack, &pixels[i][k], sizeof(Bits));
#pragma unroll
      for (int x = 0; x < Columns; ++x) {
        values[x] = fma(weights[k], pack[x], values[x]);
      }
    }
    memcpy(&word, values, sizeof(word));
    stored = word;
  }
}

// Step 2, for one bin of each of `channels`. With Long, its column has several groups of taps.
template <bool Long, class S>
__device__ __forceinline__ void sum_across(const BoxTaps& box, PerAxis<int> bins, const TapGroup& first,
                                           const TapGroup* groups, const float* sums, int channels, S* result) {
  const int pitch = box.columns;
  const TapGroup second = Long ? groups[bins.x] : first;
  float terms[2][kTaps] = {};
  const auto add = [&](const TapGroup& group, float (&read)[kTaps], float value) {
#pragma unroll
    for (int k = 0; k < kTaps; ++k) {
      if (group.offsets.values[k] != kNoTap) {
        read[k] = sums[group.offsets.values[k]];
      }
      value = fma(group.weights[k], read[k], value);
    }
    return value;
  };
#pragma unroll 2
  for (; channels > 0; --channels, result += bins.y * bins.x, sums += pitch) {
    float value = add(first, terms[0], 0);
    value = Long ? add(second, terms[1], value) : value;
#pragma unroll 1
    for (int k = 2; Long && k < box.groups.x; ++k) {
      float read[kTaps] = {};
      const int place = k * bins.x;
      value = add(TapGroup(groups[place]), read, value);
    }
    store_pack<1>(result, &value);
  }
}

template <int Columns, class S>
__device__ __forceinline__ void pool_slice(BoxTaps& box, PerAxis<int> bins, Range slice, WarpSums& sums, S* result) {
  const SmallDivisor width(box.columns);
  int together = kMaxColumns;
  width.take(together);
  together = lesser(together, ceil_div(slice.size(), kWarps));
  // In step 2, neighbouring lanes take neighbouring bins, of as many whole rows as fit in the warp.
  const SmallDivisor bin_columns(bins.x);
  int own_row = lane_id();
  int rows_at_once = kWarp;
  const TapGroup* own_groups = box.of_columns(bins) + bin_columns.take(own_row);
  const TapGroup own_taps = *own_groups;
  bin_columns.take(rows_at_once);
  own_row = own_row < rows_at_once ? own_row : kRows;
#pragma unroll 1
  for (int first = slice.begin + static_cast<int>(threadIdx.x / kWarp) * together; first < slice.end;
       first += kWarps * together) {
    const int channels = lesser(together, slice.end - first);
    // Lanes that are left over repeat the last vector.
    const auto source = [&](int place) {
      int channel = lesser(place, channels * width.divisor - Columns);
      const int column = width.take(channel);
      return opaque_pointer(static_cast<const S*>(box.corner) + (first + channel) * box.channel_stride + column);
    };
    const S* from = source(lane_id() * Columns);
    const TapGroup* groups = box.of_rows();
#pragma unroll 1
    for (int top = 0; top < bins.y; top += kRows) {
#pragma unroll 1
      for (int group = 0; group < box.groups.y; ++group, groups += kRows) {
#pragma unroll 1
        for (int done = 0; done < (Columns == 4 ? 1 : channels * width.divisor); done += kWarp * Columns) {
          const int place = done + lane_id() * Columns;
          const S* own = Columns == 4 ? from : source(place);
          group == 0 ? sum_down<Columns, true>(own, groups, sums[0] + place)
                     : sum_down<Columns, false>(own, groups, sums[0] + place);
        }
      }
      __syncwarp();
#pragma unroll 1
      for (int i = own_row; i < lesser(kRows, bins.y - top); i += rows_at_once) {
        S* to = result + ((first * bins.y + top + i - own_row) * bins.x + lane_id());
        box.groups.x == 1 ? sum_across<false>(box, bins, own_taps, own_groups, sums[i], channels, to)
                          : sum_across<true>(box, bins, own_taps, own_groups, sums[i], channels, to);
      }
    }
  }
}

// The last slice is cut in halves, so that the blocks which finish last are short.
__device__ Range slice_of_block(const Pooling& pooling, const ForwardTiling& tiling) {
  const auto index = static_cast<int>(blockIdx.x / pooling.boxes.count);
  const Range whole = piece(lesser(index, tiling.slices - 1), tiling.slice_width, pooling.channels);
  const int middle = (whole.begin + whole.end) / 2;
  return index < tiling.slices - 1 ? whole
         : index < tiling.slices   ? Range{whole.begin, middle}
                                   : Range{middle, whole.end};
}

// For a box that those steps do not suit. A thread gathers a bin of four channels, as in the general kernel.
template <class S>
__device__ __noinline__ void gather_slice(const Pooling& pooling, const ForwardTiling& tiling) {
  constexpr int kChannels = select::kStridedChannels;
  const Patch patch = {static_cast<int>(blockIdx.x % pooling.boxes.count), 0, only_section(pooling).bins,
                       slice_of_block(pooling, tiling)};
  TapTable<float> table;
  __syncthreads();  // since the table overwrites the box's taps
  if (!fill_table(pooling, tiling, patch, table)) {
    return pool_without_table<S, /*Upright=*/true, /*Max=*/false>(pooling, patch);
  }
  const Strided& map = pooling.maps[table.source->box.map].pixels;
  const PerAxis<int> bins = pooling.sampling.bins;
  const int count = bins.y * bins.x;
  for (auto task = static_cast<int>(threadIdx.x); task < count * ceil_div(patch.channels.size(), kChannels);
       task += select::kRowThreads) {
    const int channel = patch.channels.begin + task / count * kChannels;
    const int i = task % count / bins.x;
    const int j = task % bins.x;
    AverageBin<StridedReader<S, kChannels>> bin;
    bin.pool({map.at<const S>(table.source->box.image, channel, 0, 0), map.channel, patch.channels.end - channel},
             table[i], table[bins.y + j]);
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      if (channel + k < patch.channels.end) {
        store_pack<1>(pooling.pooled.at<S>(patch.row, channel + k, i, j), bin.values + k);
      }
    }
  }
}

// Blocks are ordered slice by slice, so that overlapping boxes find each other's pixels in L2.
template <class S>
__global__ __launch_bounds__(select::kRowThreads,
                             sizeof(S) == 2 ? 5 : 4) void pool_rows_kernel(const __grid_constant__ Pooling pooling,
                                                                           const __grid_constant__ ForwardTiling tiling,
                                                                           const BoxTaps* boxes, int pitch) {
  extern __shared__ __align__(16) unsigned char memory[];
  auto* sums = reinterpret_cast<WarpSums*>(memory);
  auto& box = *reinterpret_cast<BoxTaps*>(sums + kWarps);
  const unsigned row = blockIdx.x % pooling.boxes.count;
  const Range slice = slice_of_block(pooling, tiling);
  wait_for_previous_kernel();
#pragma unroll 1
  for (auto k = static_cast<int>(threadIdx.x); k < 2 * pitch; k += select::kRowThreads) {
    reinterpret_cast<uint4*>(&box)[k] = __ldcg(reinterpret_cast<const uint4*>(boxes + int64_t{row} * pitch) + k);
  }
  __syncthreads();
  if (ROI_OPS_RARELY(box.columns == 0)) {
    return gather_slice<S>(pooling, tiling);
  }
  const PerAxis<int> bins = pooling.sampling.bins;
  S* result = pooling.pooled.at<S>(row, 0, 0, 0);
  WarpSums& own = sums[threadIdx.x / kWarp];
  box.vector_columns == 4   ? pool_slice<4>(box, bins, slice, own, result)
  : box.vector_columns == 2 ? pool_slice<2>(box, bins, slice, own, result)
                            : pool_slice<1>(box, bins, slice, own, result);
}

}  // namespace

void pool_along_rows(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype) {
  const int pitch = plan.box_tap_groups;
  const Memory memory = allocate(int64_t{pooling.boxes.count} * pitch * int64_t{sizeof(TapGroup)});
  auto* boxes = static_cast<BoxTaps*>(memory.get());
  launch_kernel(write_box_taps, pooling.boxes.count, kWarp, plan.box_tiling.staging_offset, pooling, plan.box_tiling,
                element_size(dtype), boxes, pitch);
  with_float32_sums(dtype, [&](auto stored) {
    launch_dependent<pool_rows_kernel<decltype(stored)>>(true, {plan.blocks, plan.threads, plan.shared_bytes}, pooling,
                                                         plan.tiling, boxes, pitch);
  });
}

}  // namespace roi_ops::cuda
