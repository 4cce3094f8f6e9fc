// The kernels that prepare the sorted and the binned schedule (schedule.h). Atomics only count, and hand out entries in
// the list of splits, so no sum depends on their order.
#include "core/cuda/dependent_launch.cuh"
#include "core/cuda/warp.cuh"
#include "regions/cuda/backward/gather/schedule.h"
#include "regions/cuda/backward/staged/weights.cuh"

namespace roi_ops::cuda {
namespace {

constexpr int kSortThreads = 1024;
constexpr int kPlanThreads = 256;
// The tiles of the staged kernel are large and few, so a whole warp can plan each.
template <bool Staged>
constexpr int kLanesPerTile = Staged ? kWarp : 8;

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
    const auto all = static_cast<float>(count);
    return lesser(__fdividef(all * static_cast<float>(part.size()), static_cast<float>(whole.size())) + 1, all);
  };
  return along_axis(bins.y, footprint.pixels.y, shared.y) * along_axis(bins.x, footprint.pixels.x, shared.x);
}

// An upper bound on the sum of those estimates over all block tiles.
template <class T>
__device__ float contributions_of_box(PerAxis<int> bins, const Footprint& footprint, const Schedule<T>& schedule) {
  const auto tiles_along = [](Range whole, int side) {
    return static_cast<float>(whole.empty() ? 0 : (whole.end - 1) / side - whole.begin / side + 1);
  };
  const auto along_axis = [](float count, float tiles) { return lesser(count + tiles, count * tiles); };
  const PerAxis<float> tiles = {tiles_along(footprint.pixels.y, schedule.grid.size.y),
                                tiles_along(footprint.pixels.x, schedule.grid.size.x)};
  return along_axis(bins.y, tiles.y) * along_axis(bins.x, tiles.x) + schedule.box_contributions * tiles.y * tiles.x;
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
      *schedule.totals = {};
    }
  }
  __syncthreads();

  int before = 0;
  Range rows = {pooling.boxes.count, 0};
  Box<T> box = {{}, /*row=*/-1};
  for (int row = threadIdx.x; row < pooling.boxes.count; row += kSortThreads) {
    const double index = box_entry(pooling.boxes, row, 0);
    if (index < image) {
      ++before;  // a row that is not pooled leaves a gap, which nobody reads
    } else if (index < image + 1) {
      box = decode_box<T>(pooling, row);
      before += box.pooled() && box.map < map ? 1 : 0;
      rows = {lesser(rows.begin, row), row + 1};
    }
  }
  sum_across_lanes<1, kWarp>(&before);
  rows = hull_across_lanes(rows);
  if (lane_id() == 0) {
    atomicAdd(&earlier, before);
    atomicMin(&own_rows.begin, rows.begin);
    atomicMax(&own_rows.end, rows.end);
  }
  __syncthreads();

  int next = earlier;
  float contributions = 0;
  // Threads take the same rows as above, so in a usual call they still hold their box.
  for (int first = own_rows.begin / kSortThreads * kSortThreads; first < own_rows.end; first += kSortThreads) {
    const int row = first + static_cast<int>(threadIdx.x);
    const bool exists = own_rows.contains(row);
    if (exists && box.row != row) {
      box = decode_box<T>(pooling, row);
    }
    const bool own = exists && box.pooled() && box.image == image && box.map == map;
    const int place = ranks.next(own, next);
    if (own) {
      schedule.boxes[place] = box;
      const Footprint footprint = {pixels_reached(pooling, box)};
      schedule.footprints[place] = footprint;
      contributions += contributions_of_box(pooling.sampling.bins, footprint, schedule);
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

__device__ PerAxis<int> bins_of_item(const Pooling& pooling, Items items) {
  const PerAxis<int> bins = pooling.sampling.bins;
  const PerAxis<int> parts = pooling.deformation.parts;
  return items.parts == 0 ? bins : PerAxis<int>{ceil_div(bins.y, parts.y), ceil_div(bins.x, parts.x)};
}

// Records the footprint of each binned item, and adds up their work. A thread takes one item.
template <class T>
__global__ __launch_bounds__(kPlanThreads) void measure_items(const __grid_constant__ Pooling pooling,
                                                              const __grid_constant__ Schedule<T> schedule) {
  const Items items = schedule.lists.items;
  const auto index = static_cast<int>(blockIdx.x * kPlanThreads + threadIdx.x);
  float contributions = 0;
  if (index < items.count) {
    const Box<T> box = decode_box<T>(pooling, items[index].row);
    const Footprint footprint = {box.pooled() ? pixels_reached(pooling, box, items[index].part) : PerAxis<Range>{}};
    schedule.footprints[index] = footprint;
    contributions = contributions_of_box(bins_of_item(pooling, items), footprint, schedule);
  }
  sum_across_lanes<1, kWarp>(&contributions);
  if (lane_id() == 0) {
    atomicAdd(&schedule.totals->contributions, __float2ull_ru(contributions));
  }
}

// A group of Lanes neighbouring lanes goes through the boxes of one block tile, and then records it.
template <int Lanes, class T>
struct TilePlanner {
  const Schedule<T>& schedule;
  BlockTile tile;
  int index;
  bool exists;
  PerAxis<int> bins;  // of a box
  float work = 0;

  __device__ static int member() { return static_cast<int>(threadIdx.x % Lanes); }

  // All lanes of the warp call it together.
  __device__ void add(const Footprint& footprint, int entry, bool valid) {
    const PerAxis<Range> area = {{tile.top, tile.top + schedule.grid.size.y},
                                 {tile.left, tile.left + schedule.grid.size.x}};
    const bool meets = exists && valid && footprint.meets(area);
    const unsigned votes = __ballot_sync(kAllLanes, meets) >> (lane_id() - member()) & (kAllLanes >> (kWarp - Lanes));
    if (meets) {
      work += schedule.box_contributions + contributions_on_tile(bins, footprint, footprint.within(area));
      const int rank = tile.box_count + __popc(votes & ((1U << member()) - 1));
      if (rank < schedule.box_list_size) {
        schedule.box_lists[int64_t{index} * schedule.box_list_size + rank] = entry;
      }
    }
    tile.box_count += __popc(votes);
  }

  // Decides how often the tile is split. It belongs to a set of tiles that have `all_work` between them, and that may
  // use the fraction `part` of the list of splits. Each gets at most its share of that, so the list cannot overflow.
  __device__ void finish(float least_contributions, float all_work, float part) {
    constexpr float kRoundingMargin = 0.9F;
    sum_across_lanes<1, Lanes>(&work);
    const float wanted =
        lesser(work / least_contributions, std::sqrt(select::kMaxLinearSplits * work / least_contributions));
    const float allowed = work / all_work * (kRoundingMargin * static_cast<float>(schedule.max_splits) * part);
    tile.splits = work > 0 ? static_cast<int>(lesser<float>(lesser(wanted, allowed), select::kMaxSplitsOfTile)) : 0;
    const int first_split = member() == 0 && tile.splits > 0 ? atomicAdd(&schedule.totals->splits, tile.splits) : 0;
    const bool busy = exists && member() == 0 && tile.splits == 0 && schedule.busy_contributions > 0 &&
                      work >= schedule.busy_contributions;
    const int busy_place = busy ? atomicAdd(&schedule.totals->busy_tiles, 1) : 0;  // in flight with the other atomic
    tile.first_split = __shfl_sync(kAllLanes, first_split, 0, Lanes);
    for (int split = member(); split < tile.splits; split += Lanes) {
      schedule.splits[tile.first_split + split] = {index, split};
    }
    for (int slice = member(); tile.splits > 0 && slice < schedule.slices; slice += Lanes) {
      schedule.arrivals[int64_t{tile.first_split} * schedule.slices + slice] = 0;
    }
    if (exists && member() == 0) {
      if (busy) {
        schedule.busy_tiles[busy_place] = index;
        tile.splits = 1;
      }
      schedule.block_tiles[index] = tile;
    }
  }
};

// The last kernel of a schedule has further blocks that write the weights, since waiting for one kernel more would take
// longer than they do.
struct WeightBlocks {
  static constexpr int kBoxes = kPlanThreads / kWeightThreads;  // of a block

  WeightTable table;
  unsigned first;

  unsigned end(const Pooling& pooling) const {
    return grid_of(int64_t{first} + (table.quads == nullptr ? 0 : ceil_div(pooling.boxes.count, kBoxes)));
  }

  // Returns whether this block is one of them.
  __device__ __forceinline__ bool run(const Pooling& pooling) const {
    const auto row = static_cast<int>((blockIdx.x - first) * kBoxes + threadIdx.x / kWeightThreads);
    if (blockIdx.x >= first && row < pooling.boxes.count) {
      write_weights(pooling, table, row);
    }
    return blockIdx.x >= first;
  }
};

// The last step of the binned schedule. A warp takes a block tile.
template <class T>
__global__ __launch_bounds__(kPlanThreads) void plan_binned_tiles(const __grid_constant__ Pooling pooling,
                                                                  const __grid_constant__ Schedule<T> schedule,
                                                                  const __grid_constant__ WeightBlocks weights,
                                                                  float least_contributions) {
  constexpr int kDepth = 4;
  trigger_dependent_launch();
  const unsigned index = blockIdx.x * (kPlanThreads / kWarp) + threadIdx.x / kWarp;
  if (weights.run(pooling) || index >= schedule.grid.total(pooling)) {
    return;
  }
  const TileLists& lists = schedule.lists;
  BlockTile tile = schedule.grid.locate(pooling, index);
  const Range places = lists.places(lists.grid.index_of(pooling, tile.image(), tile.map(), {tile.top, tile.left}));
  tile.boxes = places;
  TilePlanner<kWarp, T> planner = {schedule, tile, static_cast<int>(index), true, bins_of_item(pooling, lists.items)};
  // A tile whose list has overflowed goes through the items of all images and maps.
  const auto is_on_map = [&](int place) {
    const Box<T> box = decode_box<T>(pooling, schedule.item_at(place).row);
    return box.image == planner.tile.image() && box.map == planner.tile.map();
  };
  for (int first = places.begin + lane_id(); first - lane_id() < places.end; first += kDepth * kWarp) {
    Footprint own[kDepth];
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      own[k] = schedule.footprints[schedule.lists.index_at(lesser(first + k * kWarp, places.end - 1))];
    }
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const int place = first + k * kWarp;
      const int entry = schedule.lists_rows && place < places.end ? schedule.lists.index_at(place) : place;
      planner.add(own[k], entry, place < places.end && (place < schedule.lists.capacity || is_on_map(place)));
    }
  }
  planner.finish(least_contributions, static_cast<float>(schedule.totals->contributions), 1);
}

ROI_OPS_INLINE int plan_blocks(const TileGrid& grid, const Map& map, int lanes) {
  return static_cast<int>(ceil_div<int64_t>(grid.count(map), kPlanThreads / lanes));
}

// The last step of the sorted schedule. Some lanes take a block tile, and a block takes neighbouring ones on one map.
// It first keeps the boxes that reach the rows of its tiles, so that each tile tests only those.
template <class T, bool Staged>
__global__ __launch_bounds__(kPlanThreads, 4) void plan_sorted_tiles(const __grid_constant__ Pooling pooling,
                                                                     const __grid_constant__ Schedule<T> schedule,
                                                                     const __grid_constant__ WeightBlocks weights,
                                                                     int blocks_per_image, float least_contributions) {
  constexpr int kDepth = 2;
  constexpr int kLanes = kLanesPerTile<Staged>;
  constexpr int kTilesPerBlock = kPlanThreads / kLanes;
  __shared__ Ranks<kPlanThreads> ranks;
  __shared__ Footprint footprints[kDepth * kPlanThreads];
  __shared__ int entries[kDepth * kPlanThreads];
  trigger_dependent_launch();
  if (Staged && weights.run(pooling)) {
    return;
  }
  const TileGrid& grid = schedule.grid;
  const int image = blockIdx.x / blocks_per_image;
  int block = blockIdx.x % blocks_per_image;
  int map = pooling.map_count - 1;
  int index = image * grid.per_image;
  for (; block >= plan_blocks(grid, pooling.maps[map], kLanes); --map) {
    block -= plan_blocks(grid, pooling.maps[map], kLanes);
    index += static_cast<int>(grid.count(pooling.maps[map]));
  }
  const int first_tile = block * kTilesPerBlock;
  const bool exists = first_tile + threadIdx.x / kLanes < grid.count(pooling.maps[map]);
  index += first_tile + threadIdx.x / kLanes;
  TilePlanner<kLanes, T> planner = {schedule, grid.tile_of_map(pooling, image, map, first_tile + threadIdx.x / kLanes),
                                    index, exists, pooling.sampling.bins};
  const Range rows = {grid.tile_of_map(pooling, image, map, first_tile).top,
                      grid.tile_of_map(pooling, image, map, first_tile + kTilesPerBlock - 1).top + grid.size.y};

  wait_for_previous_kernel();
  const auto [group, group_contributions] = schedule.groups[int64_t{image} * pooling.map_count + map];
  for (int first = group.begin; first < group.end; first += kDepth * kPlanThreads) {
    Footprint own[kDepth];
    int own_entries[kDepth];
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      const int place = first + k * kPlanThreads + threadIdx.x;
      own_entries[k] = Staged && place < group.end ? schedule.boxes[place].row : place;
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
          entries[rank] = own_entries[k];
        }
      }
    }
    __syncthreads();
#pragma unroll 2
    for (int base = 0; base < count; base += kLanes) {
      const int rank = lesser(base + planner.member(), count - 1);
      planner.add(footprints[rank], entries[rank], base + planner.member() < count);
    }
  }
  planner.tile.boxes = group;
  planner.finish(least_contributions, group_contributions,
                 static_cast<float>(group.size()) / static_cast<float>(pooling.boxes.count));
}

template <class T, bool Staged>
void sort_and_plan(const Pooling& pooling, const Schedule<T>& schedule, const WeightTable& table,
                   float least_contributions) {
  const unsigned groups = grid_of(int64_t{pooling.images} * pooling.map_count);
  launch_kernel(sort_boxes<T>, groups, kSortThreads, 0, pooling, schedule);
  int blocks_per_image = 0;
  for (int map = 0; map < pooling.map_count; ++map) {
    blocks_per_image += plan_blocks(schedule.grid, pooling.maps[map], kLanesPerTile<Staged>);
  }
  const WeightBlocks weights = {table, grid_of(int64_t{blocks_per_image} * pooling.images)};
  launch_dependent<plan_sorted_tiles<T, Staged>>(true, {weights.end(pooling), kPlanThreads}, pooling, schedule, weights,
                                                 blocks_per_image, least_contributions);
}

template <class T>
void measure_and_plan(const Pooling& pooling, const Schedule<T>& schedule, const WeightTable& table,
                      float least_contributions) {
  check_status(cudaMemsetAsync(schedule.totals, 0, sizeof(ScheduleTotals), current_stream()));
  launch_kernel(measure_items<T>, ceil_div(schedule.lists.items.count, kPlanThreads), kPlanThreads, 0, pooling,
                schedule);
  const WeightBlocks weights = {table, grid_of(ceil_div<int64_t>(schedule.grid.total(pooling), kPlanThreads / kWarp))};
  launch_kernel(plan_binned_tiles<T>, weights.end(pooling), kPlanThreads, 0, pooling, schedule, weights,
                least_contributions);
}

}  // namespace

template <class T>
std::vector<Memory> make_schedule(const Pooling& pooling, const select::CudaBackwardPlan& plan, Schedule<T>& schedule,
                                  const WeightTable* weights) {
  const select::SchedulePlan& sizes = plan.schedule;
  schedule = {sizes.kind,
              plan.grid,
              sizes.box_list_size,
              sizes.max_splits,
              plan.slices,
              sizes.busy_contributions,
              sizes.box_contributions,
              weights != nullptr};
  if (sizes.kind == ScheduleKind::Direct) {
    return {};
  }
  const bool sorted = sizes.kind == ScheduleKind::Sorted;
  const int64_t tiles = plan.grid.total(pooling);
  const int64_t split_blocks = int64_t{sizes.max_splits} * plan.slices;
  // The arrays share one allocation. Returns its size.
  const auto lay_out = [&](uintptr_t start) {
    constexpr int64_t kAlignment = 128;
    int64_t bytes = 0;
    const auto place = [&](auto*& array, int64_t count) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the first pass only measures, from the address 0
      array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(start + bytes);
      bytes += ceil_div(count * int64_t{sizeof(*array)}, kAlignment) * kAlignment;
    };
    place(schedule.boxes, sorted ? pooling.boxes.count : 0);
    place(schedule.groups, sorted ? int64_t{pooling.images} * pooling.map_count : 0);
    place(schedule.footprints, sorted ? pooling.boxes.count : sizes.lists.items.count);
    place(schedule.block_tiles, tiles);
    place(schedule.box_lists, tiles * sizes.box_list_size);
    place(schedule.totals, 1);
    place(schedule.splits, sizes.max_splits);
    place(schedule.busy_tiles, sizes.busy_contributions > 0 ? tiles : 0);
    place(schedule.arrivals, split_blocks);
    place(schedule.partial_sums, split_blocks * plan.block_sums());
    return bytes;
  };
  std::vector<Memory> memory = {make_tile_lists<T>(pooling, sizes.lists, schedule.lists), allocate(lay_out(0))};
  lay_out(reinterpret_cast<uintptr_t>(memory.back().get()));
  const auto prepare = !sorted              ? measure_and_plan<T>
                       : weights != nullptr ? sort_and_plan<T, true>
                                            : sort_and_plan<T, false>;
  prepare(pooling, schedule, weights != nullptr ? *weights : WeightTable(), sizes.contributions_per_split);
  return memory;
}

template std::vector<Memory> make_schedule(const Pooling&, const select::CudaBackwardPlan&, Schedule<float>&,
                                           const WeightTable*);
template std::vector<Memory> make_schedule(const Pooling&, const select::CudaBackwardPlan&, Schedule<double>&,
                                           const WeightTable*);

}  // namespace roi_ops::cuda
