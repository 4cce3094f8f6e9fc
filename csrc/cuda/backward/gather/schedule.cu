// Two small kernels fill the schedule. The first sorts the boxes by image and map, keeping the order of their rows. The
// second estimates each block tile's work, and splits those with much. Atomics only count, and allocate entries in the
// list of splits; no sum depends on their order.
#include "cuda/backward/gather/schedule.h"
#include "cuda/common/dependent_launch.cuh"
#include "cuda/common/warp.cuh"
#include "geometry/reach.h"

namespace roi_ops::cuda {
namespace {

constexpr int kSortThreads = 1024;
constexpr int kPlanThreads = 256;
constexpr int kLanesPerTile = 8;
constexpr int kTilesPerBlock = kPlanThreads / kLanesPerTile;

// A block-wide exclusive scan of one bit a thread. It lives in shared memory.
template <int Threads>
struct Ranks {
  int in_warp[Threads / kWarp];

  // Counts on from `total`, and adds the block's votes to it.
  __device__ int next(bool yes, int& total) {
    const unsigned votes = __ballot_sync(kAllLanes, yes);
    if (lane_id() == 0) {
      in_warp[threadIdx.x / kWarp] = __popc(votes);
    }
    __syncthreads();
    const int through = inclusive_scan(lane_id() < Threads / kWarp ? in_warp[lane_id()] : 0);
    const int rank = total + __shfl_sync(kAllLanes, through, threadIdx.x / kWarp) - __popc(votes) + votes_before(votes);
    total += __shfl_sync(kAllLanes, through, kWarp - 1);
    __syncthreads();
    return rank;
  }
};

// Estimates how many of a box's bins touch a block tile, from the part of its footprint that the tile covers. One more
// is counted along each axis, for the bin that the tile's border cuts.
__device__ float contributions_on_tile(PerAxis<int> bins, const Footprint& footprint, PerAxis<Range> shared) {
  const auto along_axis = [](int count, Range whole, Range part) {
    return __fdividef(static_cast<float>(count) * static_cast<float>(part.size()), static_cast<float>(whole.size())) +
           1;
  };
  return along_axis(bins.y, footprint.pixels.y, shared.y) * along_axis(bins.x, footprint.pixels.x, shared.x);
}

// The sum of that over all block tiles.
__device__ float contributions_of_box(PerAxis<int> bins, const Footprint& footprint, int tile_width) {
  const auto along_axis = [](int count, Range whole, int side) {
    return static_cast<float>(whole.empty() ? 0 : count + (whole.end - 1) / side - whole.begin / side + 1);
  };
  return along_axis(bins.y, footprint.pixels.y, kTileRows) * along_axis(bins.x, footprint.pixels.x, tile_width);
}

// A block owns one image of one map. It counts the boxes that sort before its own, then places its own after them.
template <class T>
__global__ __launch_bounds__(kSortThreads) void sort_boxes(const __grid_constant__ Pooling pooling,
                                                           const __grid_constant__ Schedule<T> schedule) {
  __shared__ int earlier;
  __shared__ Range own_rows;
  __shared__ float contributions_of_warp[kSortThreads / kWarp];
  __shared__ Ranks<kSortThreads> ranks;
  trigger_dependent_launch();
  const int image = blockIdx.x / pooling.map_count;
  const int map = blockIdx.x % pooling.map_count;
  if (threadIdx.x == 0) {
    earlier = 0;
    own_rows = {pooling.boxes.count, 0};
    if (blockIdx.x == 0) {
      *schedule.split_count = 0;
    }
  }
  __syncthreads();

  int before = 0;
  Range rows = {pooling.boxes.count, 0};
  for (int row = threadIdx.x; row < pooling.boxes.count; row += kSortThreads) {
    const double index = box_entry(pooling.boxes, row, 0);
    if (index < image) {
      ++before;  // a row that is not pooled leaves a gap, which nobody reads
    } else if (index < image + 1) {
      const Box<T> box = decode_box<T>(pooling, row);
      before += box.pooled() && box.map < map ? 1 : 0;
      rows = {lesser(rows.begin, row), row + 1};
    }
  }
  sum_across_lanes<1, kWarp>(&before);
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    rows = {lesser(rows.begin, __shfl_xor_sync(kAllLanes, rows.begin, distance)),
            greater(rows.end, __shfl_xor_sync(kAllLanes, rows.end, distance))};
  }
  if (lane_id() == 0) {
    atomicAdd(&earlier, before);
    atomicMin(&own_rows.begin, rows.begin);
    atomicMax(&own_rows.end, rows.end);
  }
  __syncthreads();

  int next = earlier;
  float contributions = 0;
  for (int first = own_rows.begin; first < own_rows.end; first += kSortThreads) {
    const bool exists = first + static_cast<int>(threadIdx.x) < own_rows.end;
    const Box<T> box = decode_box<T>(pooling, exists ? first + threadIdx.x : first);
    const bool own = exists && box.pooled() && box.image == image && box.map == map;
    const int place = ranks.next(own, next);
    if (own) {
      if (schedule.boxes != nullptr) {
        schedule.boxes[place] = box;
      } else {
        schedule.rows[place] = box.row;
      }
      const Footprint footprint = {pixels_reached(pooling, box)};
      schedule.footprints[place] = footprint;
      contributions += contributions_of_box(pooling.sampling.bins, footprint, schedule.grid.width);
    }
  }
  sum_across_lanes<1, kWarp>(&contributions);
  if (lane_id() == 0) {
    contributions_of_warp[threadIdx.x / kWarp] = contributions;
  }
  __syncthreads();
  contributions = contributions_of_warp[lane_id()];
  sum_across_lanes<1, kWarp>(&contributions);
  if (threadIdx.x == 0) {
    schedule.groups[blockIdx.x] = {{earlier, next}, contributions};
  }
}

ROI_OPS_INLINE int plan_blocks(const TileGrid& grid, const Map& map) {
  return static_cast<int>(ceil_div<int64_t>(grid.count(map), kTilesPerBlock));
}

// Eight lanes take a block tile, and a block takes neighbouring ones on one map. It first filters the boxes by the rows
// of its tiles, so that each tile tests only those.
template <class T>
__global__ __launch_bounds__(kPlanThreads) void plan_tiles(const __grid_constant__ Pooling pooling,
                                                           const __grid_constant__ Schedule<T> schedule,
                                                           int blocks_per_image, float least_contributions) {
  constexpr int kDepth = 2;
  __shared__ Ranks<kPlanThreads> ranks;
  __shared__ Footprint footprints[kDepth * kPlanThreads];
  __shared__ int places[kDepth * kPlanThreads];
  trigger_dependent_launch();
  const TileGrid& grid = schedule.grid;
  const int image = blockIdx.x / blocks_per_image;
  int block = blockIdx.x % blocks_per_image;
  int map = pooling.map_count - 1;
  int index = image * grid.per_image;
  for (; block >= plan_blocks(grid, pooling.maps[map]); --map) {
    block -= plan_blocks(grid, pooling.maps[map]);
    index += static_cast<int>(grid.count(pooling.maps[map]));
  }
  const int first_tile = block * kTilesPerBlock;
  const bool exists = first_tile + threadIdx.x / kLanesPerTile < grid.count(pooling.maps[map]);
  index += first_tile + threadIdx.x / kLanesPerTile;
  BlockTile block_tile = grid.tile_of_map(pooling, image, map, first_tile + threadIdx.x / kLanesPerTile);
  const PerAxis<Range> area = {{block_tile.top, block_tile.top + kTileRows},
                               {block_tile.left, block_tile.left + grid.width}};
  const Range rows = {grid.tile_of_map(pooling, image, map, first_tile).top,
                      grid.tile_of_map(pooling, image, map, first_tile + kTilesPerBlock - 1).top + kTileRows};

  wait_for_previous_kernel();
  const auto [group, group_contributions] = schedule.groups[int64_t{image} * pooling.map_count + map];
  const PerAxis<int> bins = pooling.sampling.bins;
  const int member = threadIdx.x % kLanesPerTile;
  float work = 0;
  for (int first = group.begin; first < group.end; first += kDepth * kPlanThreads) {
    Footprint own[kDepth];
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const int place = first + k * kPlanThreads + threadIdx.x;
      own[k] = place < group.end ? load_pack<1, Cache::L1>(schedule.footprints + place).values[0] : Footprint{};
    }
    int count = 0;
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      if (first + k * kPlanThreads < group.end) {
        const bool near = !(own[k].pixels.y & rows).empty();
        const int rank = ranks.next(near, count);
        if (near) {
          footprints[rank] = own[k];
          places[rank] = first + k * kPlanThreads + threadIdx.x;
        }
      }
    }
    __syncthreads();
#pragma unroll 2
    for (int base = 0; base < count; base += kLanesPerTile) {
      const Footprint footprint = footprints[lesser(base + member, count - 1)];
      const bool meets = exists && base + member < count && footprint.meets(area);
      const unsigned votes = __ballot_sync(kAllLanes, meets) >> (lane_id() - member) & ((1U << kLanesPerTile) - 1);
      if (meets) {
        work += contributions_on_tile(bins, footprint, footprint.within(area));
        const int rank = block_tile.box_count + __popc(votes & ((1U << member) - 1));
        if (schedule.box_lists != nullptr && rank < kWarp) {
          schedule.box_lists[int64_t{index} * kWarp + rank] = places[base + member];
        }
      }
      block_tile.box_count += __popc(votes);
    }
  }
  sum_across_lanes<1, kLanesPerTile>(&work);
  block_tile.boxes = group;
  // Each group may use its boxes' share of the list of splits, so the list cannot overflow. The margin is for rounding.
  const float share = 0.9F * static_cast<float>(schedule.max_splits) * static_cast<float>(group.size()) /
                      static_cast<float>(pooling.boxes.count);

  const float wanted =
      lesser(work / least_contributions, std::sqrt(select::kMaxLinearSplits * work / least_contributions));
  const float splits = lesser(wanted, work / group_contributions * share);
  block_tile.splits = work > 0 ? static_cast<int>(lesser<float>(splits, select::kMaxSplitsOfTile)) : 0;
  const int first_split = member == 0 && block_tile.splits > 0 ? atomicAdd(schedule.split_count, block_tile.splits) : 0;
  block_tile.first_split = __shfl_sync(kAllLanes, first_split, 0, kLanesPerTile);
  for (int split = member; split < block_tile.splits; split += kLanesPerTile) {
    schedule.splits[block_tile.first_split + split] = {index, split};
  }
  for (int slice = member; block_tile.splits > 0 && slice < schedule.slices; slice += kLanesPerTile) {
    schedule.arrivals[int64_t{block_tile.first_split} * schedule.slices + slice] = 0;
  }
  if (exists && member == 0) {
    schedule.block_tiles[index] = block_tile;
  }
}

}  // namespace

template <class T>
c10::DataPtr make_schedule(const Pooling& pooling, const select::CudaBackwardPlan& plan, Schedule<T>& schedule) {
  schedule = {plan.grid};
  schedule.max_splits = plan.max_splits;
  schedule.slices = plan.slices;
  const select::ScheduleLayout& layout = plan.layout;
  if (layout.bytes == 0) {
    return {};
  }
  c10::DataPtr memory = allocate(layout.bytes);
  const auto point = [start = static_cast<char*>(memory.get())](auto*& array, int64_t offset) {
    if (offset != select::ScheduleLayout::kAbsent) {
      array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(start + offset);
    }
  };
  point(schedule.boxes, layout.boxes);
  point(schedule.rows, layout.rows);
  point(schedule.footprints, layout.footprints);
  point(schedule.groups, layout.groups);
  point(schedule.block_tiles, layout.block_tiles);
  point(schedule.box_lists, layout.box_lists);
  point(schedule.splits, layout.splits);
  point(schedule.split_count, layout.split_count);
  point(schedule.arrivals, layout.arrivals);
  point(schedule.partial_sums, layout.partial_sums);

  sort_boxes<<<grid_of(int64_t{pooling.images} * pooling.map_count), kSortThreads, 0, current_stream()>>>(pooling,
                                                                                                          schedule);
  check_launch();
  if (schedule.block_tiles != nullptr) {
    int blocks_per_image = 0;
    for (int map = 0; map < pooling.map_count; ++map) {
      blocks_per_image += plan_blocks(plan.grid, pooling.maps[map]);
    }
    launch_dependent<plan_tiles<T>>(true, grid_of(int64_t{blocks_per_image} * pooling.images), kPlanThreads, pooling,
                                    schedule, blocks_per_image, plan.contributions_per_split);
  }
  return memory;
}

template c10::DataPtr make_schedule(const Pooling&, const select::CudaBackwardPlan&, Schedule<float>&);
template c10::DataPtr make_schedule(const Pooling&, const select::CudaBackwardPlan&, Schedule<double>&);

}  // namespace roi_ops::cuda
