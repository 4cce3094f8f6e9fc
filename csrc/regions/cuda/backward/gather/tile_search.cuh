// Finding the bins that land on a tile of the gradient. All of it is the work of one warp, in an order that depends on
// the boxes alone.
#pragma once

#include "regions/cuda/backward/gather/splits.cuh"
#include "regions/cuda/backward/gather/upright_bins.cuh"

namespace roi_ops::cuda {

// Only pooled boxes are queued; this lets the compiler know.
template <class T>
__device__ __forceinline__ Box<T> pooled_box(Box<T> box) {
  box.status = BoxStatus::Pooled;
  return box;
}

// Adds the bins of up to 32 boxes. Each lane that `has_box` has put one in `boxes`, and counts its bins near the tile.
// A prefix sum then numbers the bins of all boxes, so that each lane can take one bin at a time, of whichever box.
// Splits take turns by batches of 32 bins.
template <class Bin, class T, class Accumulator>
__device__ __forceinline__ void add_boxes(const Pooling& pooling, const Tile& tile, const Box<T>* boxes, bool has_box,
                                          int part, RoundRobin& turns, Accumulator& accumulator) {
  PerAxis<Range> bins = {};
  if (has_box) {
    bins = Bin::bins_near(pooling, tile, pooled_box(boxes[lane_id()]), part);
  }
  const PerAxis<int> counts = Bin::counts(pooling, bins);
  const int own = bins.y.empty() || bins.x.empty() ? 0 : counts.y * counts.x;
  const int start = inclusive_scan(own) - own;
  const int total = __shfl_sync(kAllLanes, start + own, kWarp - 1);
  static_assert(kMaxBins <= 1 << 16 && kMaxStackedBins <= 1 << 16);
  const unsigned corner = static_cast<unsigned>(bins.y.begin) << 16 | bins.x.begin;
  const int columns = counts.x;
  __syncwarp();

  for (; turns.wait * kWarp < total; turns.wait += turns.splits) {
    const int wanted = turns.wait * kWarp + lane_id();
    const int index = lesser(wanted, total - 1);
    int owner = 0;  // the last lane that starts at or before `index`
#pragma unroll
    for (int step = kWarp / 2; step > 0; step /= 2) {
      owner += __shfl_sync(kAllLanes, start, owner + step) <= index ? step : 0;
    }
    const unsigned bin = index - __shfl_sync(kAllLanes, start, owner);
    const unsigned width = __shfl_sync(kAllLanes, columns, owner);
    const unsigned origin = __shfl_sync(kAllLanes, corner, owner);
    const int i = Bin::nth_row(pooling, bins.y, owner, static_cast<int>(origin >> 16), static_cast<int>(bin / width));
    accumulator.add(Bin{{pooling, tile, pooled_box(boxes[owner]), i, static_cast<int>((origin & 0xffff) + bin % width),
                         wanted < total}});
  }
  turns.wait -= ceil_div(total, kWarp);
  __syncwarp();
}

constexpr int kScanDepth = 2;

// A warp's shared memory for the search.
template <class T>
struct BoxQueue {
  Box<T> boxes[kWarp];
  int places[greater(kWarp * (kScanDepth + 1), select::kMaxBoxListSize)];
};

// Tests the footprint at every `step`-th of `places`, until 32 boxes that meet the tile are queued, or none is left.
template <class T>
__device__ __forceinline__ void scan_boxes(const Schedule<T>& schedule, const Tile& tile, Range& places, int step,
                                           BoxQueue<T>& queue, int& queued) {
  for (; !places.empty() && queued < kWarp; places.begin += kScanDepth * kWarp * step) {
    int indices[kScanDepth];
#pragma unroll
    for (int k = 0; k < kScanDepth; ++k) {
      indices[k] = lesser(places.begin + (k * kWarp + lane_id()) * step, places.end - 1);
    }
    if (ROI_OPS_RARELY(schedule.kind == ScheduleKind::Binned)) {
#pragma unroll
      for (int& index : indices) {
        index = schedule.lists.index_at(index);
      }
    }
    bool meets[kScanDepth];
#pragma unroll
    for (int k = 0; k < kScanDepth; ++k) {
      const Footprint footprint = load_pack<1, Cache::L1>(schedule.footprints + indices[k]).values[0];
      meets[k] = places.begin + (k * kWarp + lane_id()) * step < places.end && footprint.meets(tile.pixels);
    }
#pragma unroll
    for (int k = 0; k < kScanDepth; ++k) {
      const unsigned votes = __ballot_sync(kAllLanes, meets[k]);
      if (meets[k]) {
        queue.places[queued + votes_before(votes)] = places.begin + (k * kWarp + lane_id()) * step;
      }
      queued += __popc(votes);
    }
  }
  __syncwarp();
}

// Adds this split's share of the tile's bins to `accumulator`.
template <class Bin, class T, class Accumulator>
__device__ __forceinline__ void add_bins(const Pooling& pooling, const Schedule<T>& schedule,
                                         const BlockTile& block_tile, const Tile& tile, TileSplit split,
                                         BoxQueue<T>& queue, Accumulator& accumulator) {
  SplitShare share(block_tile, split.split);
  Range& places = share.places;
  int queued = 0;
  // If the schedule has recorded all boxes of this tile, none is left to test.
  if (Accumulator::kChannels >= kWarp && block_tile.box_count <= schedule.box_list_size) {
    queued = block_tile.box_count;
    places.begin = places.end;
#pragma unroll 1
    for (int k = lane_id(); k < queued; k += kWarp) {
      queue.places[k] = schedule.box_lists[split.block_tile * schedule.box_list_size + k];
    }
  }
  do {
    int place = places.begin + lane_id();
    int count = places.size();
    if (ROI_OPS_RARELY(schedule.kind == ScheduleKind::Direct)) {
      places.begin += kWarp;
    } else {
      scan_boxes(schedule, tile, places, share.step, queue, queued);
      count = lesser(queued, kWarp);
      queued -= count;
      place = lane_id() < count ? queue.places[queued + lane_id()] : 0;
    }
    bool has_box = lane_id() < count;
    int part = kWholeBox;
    if (has_box && ROI_OPS_RARELY(schedule.kind != ScheduleKind::Sorted)) {
      const Item item = schedule.item_at(place);
      const Box<T> box = decode_box<T>(pooling, item.row);
      part = item.part;
      has_box = box.pooled() && box.image == block_tile.image() && box.map == block_tile.map();
      queue.boxes[lane_id()] = box;
    } else if (has_box) {
      queue.boxes[lane_id()] = schedule.boxes[place];
    }
    add_boxes<Bin>(pooling, tile, queue.boxes, has_box, part, share.turns, accumulator);
  } while (!places.empty() || queued > 0);
}

}  // namespace roi_ops::cuda
