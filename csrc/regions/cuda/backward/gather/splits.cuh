// A tile with much work is split among several blocks, as in a split-K matrix product.
#pragma once

#include "core/cuda/warp.cuh"
#include "regions/cuda/backward/gather/schedule.h"

namespace roi_ops::cuda {

// Splits of a tile that go through the same boxes take their pieces of work in turn.
struct RoundRobin {
  int wait;  // pieces until this split's next turn
  int splits;
};

// What one split does: it goes through every `step`-th of `places`, and takes its turns of the work that it finds.
struct SplitShare {
  Range places;
  int step;
  RoundRobin turns;

  __device__ __forceinline__ SplitShare(const BlockTile& tile, int split)
      : places(tile.boxes), turns{split, greater(tile.splits, 1)} {
    step = clamped(tile.box_count / select::kMinBoxesPerShare, 1, turns.splits);
    if (ROI_OPS_RARELY(step > 1)) {
      turns = {split / step, ceil_div(tile.splits - split % step, step)};
      places.begin += split % step;
    }
  }
};

// Writes this block's partial sums. Returns true to the tile's last block to finish, with the total in `accumulator`.
// sync(vote) is __syncthreads_or for the threads that hold sums.
template <class Accumulator, class T, class Sync>
__device__ __forceinline__ bool reduce_splits(const Schedule<T>& schedule, const BlockTile& block_tile, int split,
                                              int slice, Accumulator& accumulator, const Sync& sync) {
  constexpr int kThreads = Accumulator::kTiles * kWarp;
  constexpr int kPack = lesser<int>(Accumulator::kValues, 16 / sizeof(T));
  const auto stored = [&](int index, int value) {
    const int64_t block = int64_t{block_tile.first_split + index} * schedule.slices + slice;
    return schedule.partial_sums + (block * Accumulator::kValues + value) * kThreads + threadIdx.x * kPack;
  };
#pragma unroll
  for (int k = 0; k < Accumulator::kValues; k += kPack) {
    store_pack<kPack>(stored(split, k), accumulator.values + k);
  }
  __threadfence();
  sync(false);
  const unsigned last = block_tile.splits - 1;
  unsigned* arrivals = schedule.arrivals + int64_t{block_tile.first_split} * schedule.slices + slice;
  if (!sync(threadIdx.x == 0 && atomicInc(arrivals, last) == last)) {
    return false;
  }
  __threadfence();
  set_to_zero(accumulator.values);
  constexpr int kSplitsAtOnce = greater(16 / Accumulator::kValues, 1);
#pragma unroll kSplitsAtOnce
  for (int index = 0; index < block_tile.splits; ++index) {
#pragma unroll
    for (int k = 0; k < Accumulator::kValues; k += kPack) {
      const Pack<T, kPack> pack = load_pack<kPack, Cache::L2>(stored(index, k));
#pragma unroll
      for (int v = 0; v < kPack; ++v) {
        accumulator.values[k + v] += pack.values[v];
      }
    }
  }
  return true;
}

}  // namespace roi_ops::cuda
