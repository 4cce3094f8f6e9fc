// The gradient of maps with few channels, where lanes run across pixels. Like gather/gather.cuh it writes each element
// once, and the order of every sum follows from the boxes alone.
//
// A block owns some tiles of pixels and up to four channels. Its threads queue the boxes that reach them, in order, and
// each warp adds those of its own tile (bins.cuh). Several warps may split a tile, and add up their sums in the end.
#include "core/cuda/runtime.h"
#include "regions/cuda/backward/separable/bins.cuh"
#include "regions/cuda/backward/tile_lists.h"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {
namespace {

using select::SeparableTiling;

struct QueuedBox {
  Box<float> box;
  Footprint footprint;
};

static_assert(sizeof(WarpMemory) == select::kSeparableWarpBytes && sizeof(QueuedBox) == select::kQueuedBoxBytes);

// What a block owns, in shared memory.
struct Area {
  Tile tile;
  int image;
  int map;
  Range channels;
  Range places;    // of its boxes
  int64_t offset;  // in the map, of its first channel
  int next_tile;
};

__device__ Area area_of_block(const Pooling& pooling, const TileLists& lists, int slice_width) {
  const auto areas = static_cast<unsigned>(lists.grid.total(pooling));
  const auto index = static_cast<int>(blockIdx.x % areas);
  const BlockTile origin = lists.grid.locate(pooling, index);
  const Map& map = pooling.maps[origin.map()];
  const int channel = static_cast<int>(blockIdx.x / areas) * slice_width;
  return {{{{origin.top, lesser(origin.top + lists.grid.size.y, map.size.y)},
            {origin.left, lesser(origin.left + lists.grid.size.x, map.size.x)}},
           map.size},
          origin.image(),
          origin.map(),
          {channel, lesser(channel + slice_width, pooling.channels)},
          lists.places(index),
          map.pixels.offset(origin.image(), channel, 0, 0),
          static_cast<int>(blockDim.x / kWarp)};
}

// The bins of a box that may give weight to a tile within its footprint. There are no columns if none does.
template <class Bins>
__device__ PerAxis<Range> bins_on(const Pooling& pooling, const Box<float>& box, PerAxis<Range> pixels) {
  const auto along_axis = [&](Dim dim) {
    return lies_in_gap(pooling, box, dim, along(dim, pixels))
               ? Range{0, 0}
               : bins_at(along(dim, box.axes), {0, along(dim, pooling.sampling.bins)},
                         Bins::positions(along(dim, pixels)));
  };
  const Range rows = along_axis(Dim::Y);
  return {rows, rows.empty() ? rows : along_axis(Dim::X)};
}

// All threads call it together. It takes boxes off `places` until the queue is full, and returns how many it holds.
__device__ __forceinline__ int fill_queue(const Pooling& pooling, const TileLists& lists, const Area& area,
                                          Range& places, QueuedBox* queue) {
  __shared__ int counts[select::kMaxSeparableWarps];
  const auto threads = static_cast<int>(blockDim.x);
  int queued = 0;
  for (bool full = false; !places.empty() && !full;) {
    QueuedBox own;
    bool meets = false;
    if (const int place = places.begin + static_cast<int>(threadIdx.x); place < places.end) {
      const int row = lists.index_at(place);
      if (const double image = box_entry(pooling.boxes, row, 0); image >= area.image && image < area.image + 1) {
        own.box = decode_box<float>(pooling, row);
        own.footprint = {{pixels_reached<float>(own.box.axes.y, {0, 0}, area.tile.map_size.y),
                          pixels_reached<float>(own.box.axes.x, {0, 0}, area.tile.map_size.x)}};
        meets = own.box.pooled() && own.box.map == area.map && own.footprint.meets(area.tile.pixels);
      }
    }
    const unsigned votes = __ballot_sync(kAllLanes, meets);
    counts[threadIdx.x / kWarp] = __popc(votes);
    __syncthreads();
    int slot = queued + votes_before(votes);
    int total = queued;
    for (int warp = 0; warp < threads / kWarp; ++warp) {
      slot += warp < static_cast<int>(threadIdx.x / kWarp) ? counts[warp] : 0;
      total += counts[warp];
    }
    full = total > threads;
    if (!full) {
      if (meets) {
        queue[slot] = own;
      }
      queued = total;
      places.begin += threads;
    }
    __syncthreads();
  }
  return queued;
}

// Adds the queued boxes to one tile. Warps that split the tile take the boxes in turn, but divide the rows of a box
// that has many rows of bins there. Returns whether the footprint of any box meets the tile.
template <class Bins, int Channels>
__device__ __forceinline__ bool add_queue(ColumnSums<Channels>& sums, const QueuedBox* queue, int queued, int split,
                                          int splits) {
  int met = 0;
#pragma unroll 1
  for (int first = 0; first < queued; first += kWarp) {
    const int own = first + lane_id();
    const bool meets = own < queued && queue[own].footprint.meets(sums.pixels);
    const unsigned votes = __ballot_sync(kAllLanes, meets);
    RowShare rows = {};
    if (meets) {
      const PerAxis<Range> bins = bins_on<Bins>(sums.pooling, queue[own].box, sums.pixels);
      const int ways = clamped(bins.y.size() / (2 * kRowBins), 1, splits);
      const int turn = (split - met - votes_before(votes)) & (splits - 1);
      if (turn < ways && !bins.x.empty()) {
        rows = {{bins.y.begin + turn * kRowBins, bins.y.end}, ways * kRowBins};
      }
    }
    met += __popc(votes);
#pragma unroll 1
    for (unsigned owners = __ballot_sync(kAllLanes, !rows.all.empty()); owners != 0; owners &= owners - 1) {
      const int owner = __ffs(static_cast<int>(owners)) - 1;
      const auto of_owner = [owner](int value) { return __shfl_sync(kAllLanes, value, owner); };
      const RowShare share = {{of_owner(rows.all.begin), of_owner(rows.all.end)}, of_owner(rows.step)};
      const Box<float>& box = queue[first + owner].box;
      const Range columns = sums.x() < sums.pixels.x.end ? bins_at(box.axes.x, {0, sums.pooling.sampling.bins.x},
                                                                   Bins::positions({sums.x(), sums.x() + 1}))
                                                         : Range{0, 0};
      Bins::add(sums, box, share, columns);
    }
  }
  return met > 0;
}

// Writes the `rows` that have a bit set, with neighbouring elements in neighbouring lanes. sum(place) gives the value
// for a place of WarpMemory::sums.
template <int Channels, class Sum>
__device__ __forceinline__ void write_tile(const Pooling& pooling, c10::ScalarType dtype, const Area& area,
                                           PerAxis<Range> pixels, unsigned rows, const Sum& sum) {
  const Strided& map = pooling.maps[area.map].pixels;
  const int64_t corner = area.offset + map.offset(0, 0, pixels.y.begin, pixels.x.begin);
  const SmallDivisor count(area.channels.size());
  with_stored_type(dtype, [&](auto stored) {
#pragma unroll 1
    for (int round = 0; round < (Channels == 1 ? 1 : count.divisor); ++round) {
      int x = lane_id();
      int channel = round;
      if (Channels > 1 && map.channel == 1) {
        x += round * kWarp;
        channel = count.take(x);
      }
      auto* result = static_cast<decltype(stored)*>(map.data) + corner + channel * map.channel + x * map.column;
      const unsigned own_rows = x < pixels.x.size() ? rows : 0;
#pragma unroll
      for (int y = 0; y < kRows; ++y, result += map.row) {
        if ((own_rows >> y & 1) != 0) {
          const float value = sum(WarpMemory::place(channel, y, x));
          store_pack<1>(result, &value);
        }
      }
    }
  });
}

// Adds the sums of all splits to those of the first. Each warp takes the rows that it will write.
template <int Channels>
__device__ __forceinline__ void reduce_splits(WarpMemory* of_warps, int splits) {
#pragma unroll 1
  for (int place = static_cast<int>(threadIdx.x); place < kRows * kWarp; place += static_cast<int>(blockDim.x)) {
#pragma unroll 1
    for (int split = 1; split < splits; ++split) {
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        of_warps[0].sums[c * kChannelPitch + place] += of_warps[split].sums[c * kChannelPitch + place];
      }
    }
  }
}

template <class Bins, int Channels>
__global__ __launch_bounds__(select::kMaxSeparableWarps* kWarp, Channels == 1 ? 5 : 4) void gather_columns(
    const __grid_constant__ Pooling pooling, const __grid_constant__ TileLists lists,
    const __grid_constant__ SeparableTiling tiling) {
  __shared__ Area area;
  extern __shared__ __align__(16) unsigned char memory[];
  auto* queue = reinterpret_cast<QueuedBox*>(memory);
  auto* of_warps = reinterpret_cast<WarpMemory*>(queue + blockDim.x);
  if (threadIdx.x == 0) {
    area = area_of_block(pooling, lists, Channels);
  }
  __syncthreads();

  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const bool is_split = tiling.splits > 1;
  int queued = 0;
  bool queue_is_whole = false;
#pragma unroll 1
  for (int number = is_split ? 0 : warp; number < tiling.tiles.y * tiling.tiles.x;) {
    const int top = area.tile.pixels.y.begin + (number >> (__ffs(tiling.tiles.x) - 1)) * kRows;
    const int left = area.tile.pixels.x.begin + (number & (tiling.tiles.x - 1)) * kWarp;
    BlockTotals<kRows * Channels> totals;
    ColumnSums<Channels> sums = {
        pooling,
        area.tile,
        {Range{top, top + kRows} & area.tile.pixels.y, Range{left, left + kWarp} & area.tile.pixels.x},
        tiling.dtype,
        area.channels,
        of_warps[warp],
        BlockedSums<float, kRows * Channels>(totals)};
    bool reached = false;
    Range places = area.places;
#pragma unroll 1
    do {
      if (!queue_is_whole) {
        const bool first = places.begin == area.places.begin;
        queued = fill_queue(pooling, lists, area, places, queue);
        queue_is_whole = first && places.empty();
      }
      reached |= add_queue<Bins>(sums, queue, queued, is_split ? warp : 0, tiling.splits);
    } while (!queue_is_whole && !places.empty());

    // Each split writes some rows.
    const unsigned rows = ((1U << greater(sums.pixels.y.size(), 0)) - 1) &
                          (is_split ? 0xffU / ((1U << tiling.splits) - 1) << warp : 0xffU);
    float* own = of_warps[warp].sums;
    if (reached) {
      sums.blocks.finish(sums.values);
      __syncwarp();
#pragma unroll
      for (int n = 0; n < kRows * Channels; ++n) {
        own[WarpMemory::place(n % Channels, n / Channels, lane_id())] = sums.values[n];
      }
      if (is_split) {
        __syncthreads();
        own = of_warps[0].sums;
        reduce_splits<Channels>(of_warps, tiling.splits);
      }
      __syncwarp();
      write_tile<Channels>(pooling, tiling.dtype, area, sums.pixels, rows, [&](int place) { return own[place]; });
      is_split ? __syncthreads() : __syncwarp();
    } else if (rows != 0) {
      write_tile<Channels>(pooling, tiling.dtype, area, sums.pixels, rows, [](int /*place*/) { return 0.0F; });
    }

    // Warps that need not wait for each other take the next free tile.
    if (queue_is_whole && !is_split) {
      number = __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(&area.next_tile, 1) : 0, 0);
    } else {
      number += is_split ? 1 : static_cast<int>(blockDim.x / kWarp);
    }
  }
}

auto* kernel_for(const Pooling& pooling) {
  constexpr int kColour = 3;
  constexpr int kChannels = select::kSeparableChannels;
  if (pooling.is(BinKind::Upright)) {
    using Bins = AverageBins<SampledWeights>;
    return pooling.channels == 1         ? gather_columns<Bins, 1>
           : pooling.channels <= kColour ? gather_columns<Bins, kColour>
                                         : gather_columns<Bins, kChannels>;
  }
  if (pooling.is(BinKind::Precise)) {
    return gather_columns<AverageBins<PixelWeights<PreciseBin<float>>>, kChannels>;
  }
  if (pooling.averages()) {
    return gather_columns<AverageBins<PixelWeights<RoundedBin<float>>>, kChannels>;
  }
  return pooling.channels <= kColour ? gather_columns<ArgmaxBins, kColour> : gather_columns<ArgmaxBins, kChannels>;
}

}  // namespace

void gather_separable(const Pooling& pooling, const select::SeparablePlan& plan) {
  TileLists lists;
  const Memory memory = make_tile_lists<float>(pooling, plan.lists, lists);
  launch_kernel(kernel_for(pooling), plan.blocks, plan.threads, plan.shared_bytes, pooling, lists, plan.tiling);
}

}  // namespace roi_ops::cuda
