// Binning, as in a tile rasteriser: count the items of each tile, scan the counts, and write the items to their places.
// Atomics hand out the places, so the lists are then sorted.
#include <cub/device/device_scan.cuh>

#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "regions/cuda/backward/tile_lists.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSharedKeys = 2048;  // a longer list is sorted where it lies
constexpr int kMaxLaneTiles = 9;   // of an item that one lane lists; the whole warp takes a larger one

template <class T>
struct Reach {
  Box<T> box;
  PerAxis<Range> tiles;  // rows and columns of the grid
  int first_of_map;
  int columns;

  __device__ Reach(const Pooling& pooling, const TileLists& lists, int index) {
    const Item item = lists.items[index];
    box = decode_box<T>(pooling, item.row);
    const PerAxis<Range> pixels = box.pooled() ? pixels_reached(pooling, box, item.part) : PerAxis<Range>{};
    const PerAxis<int> size = lists.grid.size;
    tiles = pixels.y.empty() || pixels.x.empty()
                ? PerAxis<Range>{}
                : PerAxis<Range>{{pixels.y.begin / size.y, ceil_div(pixels.y.end, size.y)},
                                 {pixels.x.begin / size.x, ceil_div(pixels.x.end, size.x)}};
    first_of_map = lists.grid.index_of(pooling, box.image, box.map, {0, 0});
    columns = lists.grid.columns(pooling.maps[box.map]);
  }

  __device__ int tile_at(int y, int x) const { return first_of_map + y * columns + x; }
};

// It runs twice. The first run counts the items of each tile. The second `fills` the lists, and counts back down to
// give each item its place.
template <class T>
__global__ __launch_bounds__(kThreads, 512 / kThreads) void bin_items(const __grid_constant__ Pooling pooling,
                                                                      const __grid_constant__ TileLists lists,
                                                                      int* counts, int items_per_warp, bool fills) {
  const auto enter = [&](int tile, int index) {
    tile *= lists.pitch;
    if (!fills) {
      atomicAdd(counts + tile, 1);
    } else if (const int place = lists.starts[tile] + atomicSub(counts + tile, 1) - 1; place < lists.capacity) {
      lists.entries[place] = index;
    }
  };
  const int first = static_cast<int>(blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp) * items_per_warp;
  bool large = false;
  if (lane_id() < items_per_warp && first + lane_id() < lists.items.count) {
    const Reach<T> reach(pooling, lists, first + lane_id());
    large = int64_t{reach.tiles.y.size()} * reach.tiles.x.size() > kMaxLaneTiles;
    for (int y = reach.tiles.y.begin; !large && y < reach.tiles.y.end; ++y) {
      for (int x = reach.tiles.x.begin; x < reach.tiles.x.end; ++x) {
        enter(reach.tile_at(y, x), first + lane_id());
      }
    }
  }
  for (unsigned owners = __ballot_sync(kAllLanes, large); owners != 0; owners &= owners - 1) {
    const int index = first + __ffs(static_cast<int>(owners)) - 1;
    const Reach<T> reach(pooling, lists, index);
    const auto reaches = [&](Dim dim, int tile) {
      const int side = along(dim, lists.grid.size);
      return tile < along(dim, reach.tiles).end &&
             !lies_in_gap(pooling, reach.box, dim, {tile * side, (tile + 1) * side});
    };
    for (int top = reach.tiles.y.begin; top < reach.tiles.y.end; top += kWarp) {
      const unsigned rows = __ballot_sync(kAllLanes, reaches(Dim::Y, top + lane_id()));
      for (int x = reach.tiles.x.begin + lane_id(); rows != 0 && x < reach.tiles.x.end; x += kWarp) {
        for (unsigned left = reaches(Dim::X, x) ? rows : 0; left != 0; left &= left - 1) {
          enter(reach.tile_at(top + __ffs(static_cast<int>(left)) - 1, x), index);
        }
      }
    }
  }
}

struct SaturatingSum {
  int limit;

  __device__ int operator()(int a, int b) const { return lesser(a + b, limit); }
};

// A block sorts a list with a bitonic network. CUB's segmented sorts either wait for the device, or take ten times as
// long on such short lists.
__global__ __launch_bounds__(select::kMaxSortThreads) void sort_lists(const __grid_constant__ TileLists lists) {
  __shared__ int copy[kSharedKeys];
  const Range places = lists.places(static_cast<int>(blockIdx.x));
  const int count = places.size();
  if (count < 2 || places.begin >= lists.capacity) {
    return;
  }
  const auto threads = static_cast<int>(blockDim.x);
  int* entries = lists.entries + places.begin;
  int* keys = count <= kSharedKeys ? copy : entries;
  for (auto k = static_cast<int>(threadIdx.x); keys == copy && k < count; k += threads) {
    copy[k] = entries[k];
  }
  __syncthreads();
  for (int half = 1; half < count; half *= 2) {
    for (int distance = half; distance > 0; distance /= 2) {
      // The first step mirrors the second half. So all pairs point up, and keys past the end need not exist.
      const int partner = distance == half ? 2 * half - 1 : distance;
      for (auto pair = static_cast<int>(threadIdx.x);; pair += threads) {
        const int low = 2 * pair - (pair & (distance - 1));
        if (low >= count) {
          break;
        }
        const int high = low ^ partner;
        if (high < count && keys[high] < keys[low]) {
          const int larger = keys[low];
          keys[low] = keys[high];
          keys[high] = larger;
        }
      }
      __syncthreads();
    }
  }
  for (auto k = static_cast<int>(threadIdx.x); keys == copy && k < count; k += threads) {
    entries[k] = copy[k];
  }
}

}  // namespace

template <class T>
Memory make_tile_lists(const Pooling& pooling, const select::TileListPlan& plan, TileLists& lists) {
  lists = {plan.grid, plan.items, plan.capacity, plan.counter_pitch};
  if (plan.capacity == 0) {
    return {};
  }
  const auto tiles = static_cast<int>(plan.grid.total(pooling));
  Memory memory = allocate(plan.bytes);
  int* counts = static_cast<int*>(memory.get());
  const int counters = tiles * lists.pitch + 1;
  lists.starts = counts + counters;
  lists.entries = lists.starts + counters;
  cudaStream_t stream = current_stream();
  const auto bin = [&](bool fills) {
    const int blocks = ceil_div(plan.items.count, plan.items_per_warp * (kThreads / kWarp));
    launch_kernel(bin_items<T>, blocks, kThreads, 0, pooling, lists, counts, plan.items_per_warp, fills);
  };
  size_t scan_bytes = 0;
  const auto scan = [&](void* scratch) {
    check_status(cub::DeviceScan::ExclusiveScan(scratch, scan_bytes, counts, lists.starts, SaturatingSum{plan.capacity},
                                                0, counters, stream));
  };
  scan(nullptr);  // which only asks for the size
  check_status(cudaMemsetAsync(counts, 0, sizeof(int) * counters, stream));
  bin(false);
  scan(allocate(static_cast<int64_t>(scan_bytes)).get());
  bin(true);
  launch_kernel(sort_lists, tiles, plan.sort_threads, 0, lists);
  return memory;
}

template Memory make_tile_lists<float>(const Pooling&, const select::TileListPlan&, TileLists&);
template Memory make_tile_lists<double>(const Pooling&, const select::TileListPlan&, TileLists&);

}  // namespace roi_ops::cuda
