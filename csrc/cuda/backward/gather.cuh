// The transpose of pooling on CUDA, without floating-point atomics and without clearing the gradient first.
//
// A block owns a block_tile of the gradient for a slice or two of channels, and each of its warps one tile of the
// block_tile. A warp finds the bins that land on its tile (tile_search.cuh), accumulator them in registers (the
// *_sums.cuh files) and writes each element once. Where boxes crowd, several blocks share a block_tile (schedule.cu),
// and the last to finish adds up their splits in order. The order of every sum follows from the boxes alone, so the
// result repeats bit for bit.
//
// For each slice, a Accumulator gets start(), add() with a bin in each lane, finish() and write(). It takes kChannels
// at a time, leaves kValues in each lane, and wants kTiles warps in a block.
#pragma once

#include <algorithm>

#include "cuda/backward/tile_search.cuh"
#include "cuda/common/channels_last.h"
#include "cuda/common/dependent_launch.cuh"

namespace roi_ops::cuda {

// Leaves this block's split in memory. Returns true to the block that finishes last, with the total in `accumulator`.
template <class Accumulator, class T>
__device__ bool reduce_splits(const Schedule<T>& schedule, const BlockTile& block_tile, int split, int slice,
                              Accumulator& accumulator) {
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
  __syncthreads();
  // The count wraps to zero, ready for the next launch.
  const unsigned last = block_tile.splits - 1;
  unsigned* arrivals = schedule.arrivals + int64_t{block_tile.first_split} * schedule.slices + slice;
  if (__syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, last) == last) == 0) {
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

template <class Accumulator>
__device__ TileTarget<typename Accumulator::Stored> target_of(const Pooling& pooling, const BlockTile& block_tile,
                                                              const Tile& tile, Range channels) {
  const Strided& pixels = pooling.maps[block_tile.map()].pixels;
  const int64_t channel_stride = pixels.channel * pooling.planes();
  const int channel = channels.begin * pooling.planes() + tile.section.plane;
  // Gradient maps are dense and freshly allocated, so only their sizes can misalign a pack.
  const bool packed =
      channel_stride == 1
          ? (channels.begin | channels.end | static_cast<int>(pixels.column)) % Accumulator::kLaneChannels == 0
          : pixels.column == 1 && tile.map_size.x % 4 == 0;
  return {pixels.at<typename Accumulator::Stored>(block_tile.image(), channel, block_tile.top, tile.pixels.x.begin),
          pixels.row,
          pixels.column,
          channel_stride,
          tile.map_size.y - block_tile.top,
          tile.map_size.x - tile.pixels.x.begin,
          channels.size(),
          packed};
}

// How channels are shared out among blocks. A split of a is_split block_tile takes one slice.
struct Slicing {
  int per_section;
  int per_ordinary_block;
  bool packed_gradient;

  ROI_OPS_INLINE int blocks_per_section(int per_block) const {
    return per_block == 1 ? per_section : ceil_div(per_section, 2);
  }
};

template <class Accumulator, class Bin, class T = typename Accumulator::T>
__global__ __launch_bounds__(Accumulator::kTiles* kWarp, Accumulator::kBlocksAtOnce) void gather_gradient(
    const __grid_constant__ Pooling pooling, const __grid_constant__ Schedule<T> schedule, Slicing slicing) {
  __shared__ typename Accumulator::Shared shared;
  __shared__ BoxQueue<T> queues[Accumulator::kTiles];

  // The splits of is_split block_tiles come first, then all other block_tiles.
  const unsigned split_blocks = schedule.max_splits * schedule.slices;
  const bool is_split = blockIdx.x < split_blocks;
  const int per_block = is_split ? 1 : slicing.per_ordinary_block;
  const int blocks_per_section = slicing.blocks_per_section(per_block);
  const unsigned blocks_per_tile = blocks_per_section * pooling.sections();
  const unsigned index = is_split ? blockIdx.x : blockIdx.x - split_blocks;
  const int item = blocks_per_tile == 1 ? index : index / blocks_per_tile;
  const int block = index - item * blocks_per_tile;
  wait_for_previous_kernel();
  if (is_split && item >= *schedule.split_count) {
    return;
  }
  const TileSplit split = is_split ? schedule.splits[item] : TileSplit{item, 0};
  if (Accumulator::kTiles == 1 && schedule.box_lists != nullptr) {
    prefetch<Cache::L1>(schedule.box_lists + int64_t{split.block_tile} * kWarp + lane_id());
  }
  const BlockTile block_tile = ROI_OPS_RARELY(schedule.block_tiles == nullptr)
                                   ? schedule.unplanned_tile(pooling, split.block_tile)
                                   : schedule.block_tiles[split.block_tile];
  if (!is_split && block_tile.splits > 0) {
    return;
  }

  const int warp = Accumulator::kTiles == 1 ? 0 : threadIdx.x / kWarp;
  const int left = block_tile.left + warp * kTileColumns;
  const int section = pooling.sections() == 1 ? 0 : block / blocks_per_section;
  const Tile tile = {{{block_tile.top, block_tile.top + kTileRows}, {left, left + kTileColumns}},
                     pooling.maps[block_tile.map()].size,
                     section_at(pooling, section)};
  const int first_slice = (block - section * blocks_per_section) * per_block;
  const int first = tile.section.channels.begin + first_slice * Accumulator::kChannels;
  const int end = lesser(tile.section.channels.end, first + per_block * Accumulator::kChannels);

  typename Accumulator::Spill spill;
  Accumulator accumulator(slicing.packed_gradient, shared, spill);
  int slice = section * slicing.per_section + first_slice;
#pragma unroll 1
  for (int channel = first; channel < end; channel += Accumulator::kChannels, ++slice) {
    const Range channels = {channel, lesser(channel + Accumulator::kChannels, end)};
    if (block_tile.box_count == 0) {
      set_to_zero(accumulator.values);
    } else {
      if (accumulator.start(channels, end - channel)) {
        add_bins<Bin>(pooling, schedule, block_tile, tile, split, queues[warp], accumulator);
      }
      accumulator.finish(pooling);
    }
    if (block_tile.splits <= 1 || reduce_splits(schedule, block_tile, split.split, slice, accumulator)) {
      accumulator.write(target_of<Accumulator>(pooling, block_tile, tile, channels));
    }
    if constexpr (Accumulator::kBlocksToPair == 0) {
      break;
    }
  }
}

// How many channels of the incoming gradient to copy at a time, if there is room for `fit`.
template <class Accumulator>
int channels_per_batch(const Pooling& pooling, int64_t fit) {
  if (fit >= pooling.channels || pooling.deformation.classes > 1) {
    return pooling.channels;
  }
  const int unit = fit >= Accumulator::kChannels ? Accumulator::kChannels : Accumulator::kLaneChannels;
  const int units = ceil_div(pooling.channels, unit);
  return ceil_div(units, ceil_div(units, std::max(static_cast<int>(fit) / unit, 1))) * unit;
}

template <class Accumulator, class Bin>
void gather(const Pooling& whole) {
  using S = typename Accumulator::Stored;
  const bool reads_packs = Accumulator::kChannels >= kWarp && whole.boxes.count > 0 &&
                           !(Accumulator::kLaneChannels <= 4 && too_small_to_plan(whole));
  const bool scattered = reads_packs && whole.pooled.channel > 1;
  // Some contributions find their argmax at the gradient's offset, so that both must lie alike.
  const bool copies_both =
      Accumulator::kSharesOffset && whole.boxes.count > 0 && (scattered || !same_strides(whole.pooled, whole.argmax));
  const bool copies_gradient = scattered || copies_both;
  const bool copies_argmax =
      copies_both || (reads_packs && Accumulator::kMax && !Accumulator::kSharesOffset && whole.argmax.channel > 1);
  const int64_t copied_per_channel =
      whole.boxes.count * whole.bin_count() *
      static_cast<int64_t>((copies_gradient ? sizeof(S) : 0) + (copies_argmax ? sizeof(int) : 0));

  // All scratch together stays under the size of the pooled values and the maps. Only the 20 bytes a box that every
  // schedule needs may come on top, and the boxes themselves are that large.
  const int64_t allowance = (whole.map_elements() + whole.pooled_elements()) * static_cast<int64_t>(sizeof(S));
  const int64_t for_copies = copies_both ? allowance * 5 / 8 : allowance / 2;
  const int batch =
      copied_per_channel > 0 ? channels_per_batch<Accumulator>(whole, for_copies / copied_per_channel) : whole.channels;
  const int slices_per_section = ceil_div(batch / whole.deformation.classes, Accumulator::kChannels);
  const auto slices = static_cast<int>(grid_of(int64_t{slices_per_section} * whole.sections()));
  const StripCost cost = {Accumulator::kTiles, slices, Accumulator::kValues * Accumulator::kTiles * kWarp,
                          Accumulator::kContributionsPerPart,
                          std::max<int64_t>(allowance * 9 / 10 - copied_per_channel * batch, 0)};
  Schedule<typename Accumulator::T> schedule = {};
  const c10::DataPtr memory = make_schedule(whole, cost, schedule);
  // Two slices in a block share the search, but need enough blocks to keep the device busy. Zero means never.
  const int per_block =
      int64_t{schedule.tile_count} * slices >= Accumulator::kBlocksToPair && Accumulator::kBlocksToPair > 0 ? 2 : 1;
  Slicing slicing = {slices_per_section, per_block, false};
  const unsigned grid =
      grid_of(int64_t{schedule.max_splits} * slices +
              int64_t{schedule.tile_count} * slicing.blocks_per_section(per_block) * whole.sections());

  const bool planned = schedule.sorted();
  for (int first = 0; first < whole.channels; first += batch) {
    Pooling pooling = narrowed<S>(whole, {first, std::min(first + batch, whole.channels)});
    const auto copy = [&](Strided& tensor, int element_size) {
      return copy_to_channels_last(tensor, pooling.boxes.count, pooling.channels, pooling.sampling.bins, element_size,
                                   planned && first == 0);
    };
    const c10::DataPtr gradient = copies_gradient ? copy(pooling.pooled, sizeof(S)) : c10::DataPtr();
    const c10::DataPtr argmax = copies_argmax ? copy(pooling.argmax, sizeof(int)) : c10::DataPtr();
    slicing.packed_gradient =
        pooling.class_channels() % Accumulator::kLaneChannels == 0 &&
        holds_packs(pooling.pooled, Accumulator::kLaneChannels, sizeof(S)) &&
        (!Accumulator::kMax || holds_packs(pooling.argmax, Accumulator::kLaneChannels, sizeof(int)));
    launch_dependent<gather_gradient<Accumulator, Bin>>(planned, grid, Accumulator::kTiles * kWarp, pooling, schedule,
                                                        slicing);
  }
}

}  // namespace roi_ops::cuda
