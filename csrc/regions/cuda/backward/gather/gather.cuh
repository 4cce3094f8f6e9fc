// The gradient of the feature maps on CUDA. Instead of scattering each bin to its pixels with atomics, it gathers, for
// each pixel, the bins that touch it. So the result need not be cleared first, and it repeats bit for bit, because the
// order of every sum follows from the boxes alone.
//
// A warp owns a tile of 2 × 8 pixels, for one or two slices of the channels. It
// 1. finds the boxes that touch the tile (schedule.h), and their bins that do (tile_search.cuh),
// 2. adds the gradient of each bin, times its weight on each pixel, to sums in registers (*_accumulator.cuh), and
// 3. writes each sum once.
// A tile with much work is split among several blocks, and the last of them to finish adds up their partial sums.
//
// For each slice, an Accumulator gets start(), then add() with a bin in each lane, then finish() and write(). It takes
// kChannels at a time, leaves kValues sums in each lane, and wants kTiles warps in a block.
#pragma once

#include "core/cuda/dependent_launch.cuh"
#include "core/cuda/transpose.h"
#include "regions/cuda/backward/gather/tile_search.cuh"

namespace roi_ops::cuda {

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

struct GatherTask {
  BlockTile block_tile;
  TileSplit split;
  int end_channel;
};

// With SharedTask, a warp keeps its task in shared memory rather than in registers. The wide averages would otherwise
// spill it, and reloading it would wait behind their stores. The other kernels spill less without.
template <class Accumulator, class Bin, bool SharedTask, class T = typename Accumulator::T>
__global__ __launch_bounds__(Accumulator::kTiles* kWarp, Accumulator::kBlocksAtOnce) void gather_gradient(
    const __grid_constant__ Pooling pooling, const __grid_constant__ Schedule<T> schedule, select::Slicing slicing,
    bool packed_gradient) {
  __shared__ typename Accumulator::Shared shared;
  __shared__ BoxQueue<T> queues[Accumulator::kTiles];

  // The blocks of split tiles come first, since they have the most work. A block for each tile follows.
  const unsigned split_blocks = schedule.max_splits * schedule.slices;
  const bool is_split = blockIdx.x < split_blocks;
  const int per_block = is_split ? 1 : slicing.per_block;
  const int blocks_per_section = slicing.blocks_per_section(per_block);
  const int sections = Bin::kHasSections ? pooling.sections() : 1;
  const unsigned blocks_per_tile = blocks_per_section * sections;
  const unsigned index = is_split ? blockIdx.x : blockIdx.x - split_blocks;
  const int item = blocks_per_tile == 1 ? index : index / blocks_per_tile;
  const int block = index - item * blocks_per_tile;
  wait_for_previous_kernel();
  if (is_split && item >= schedule.totals->splits) {
    return;
  }
  const TileSplit split = is_split ? schedule.splits[item] : TileSplit{item, 0};
  if (Accumulator::kChannels >= kWarp && schedule.box_list_size > 0) {
    prefetch<Cache::L1>(schedule.box_lists + int64_t{split.block_tile} * schedule.box_list_size + lane_id());
  }
  const BlockTile block_tile = ROI_OPS_RARELY(schedule.kind == ScheduleKind::Direct)
                                   ? tile_with_all_boxes(pooling, schedule.grid, split.block_tile)
                                   : schedule.block_tiles[split.block_tile];
  if (!is_split && block_tile.splits > 0) {
    return;
  }

  const int warp = Accumulator::kTiles == 1 ? 0 : threadIdx.x / kWarp;
  const int left = block_tile.left + warp * kTileColumns;
  const int section = sections == 1 ? 0 : block / blocks_per_section;
  const Tile tile = {{{block_tile.top, block_tile.top + kTileRows}, {left, left + kTileColumns}},
                     pooling.maps[block_tile.map()].size,
                     Bin::kHasSections ? section_at(pooling, section) : only_section(pooling)};
  const int first_slice = (block - section * blocks_per_section) * per_block;
  const int first = tile.section.channels.begin + first_slice * Accumulator::kChannels;
  const GatherTask own = {block_tile, split,
                          lesser(tile.section.channels.end, first + per_block * Accumulator::kChannels)};
  __shared__ GatherTask stored;
  if constexpr (SharedTask) {
    static_assert(Accumulator::kTiles == 1);
    if (lane_id() == 0) {
      stored = own;
    }
    __syncwarp();
  }
  const GatherTask& task = SharedTask ? stored : own;

  typename Accumulator::Spill spill;
  Accumulator accumulator(packed_gradient, shared, spill);
  int slice = section * slicing.per_section + first_slice;
#pragma unroll 1
  for (int channel = first; channel < task.end_channel; channel += Accumulator::kChannels, ++slice) {
    const Range channels = {channel, lesser(channel + Accumulator::kChannels, task.end_channel)};
    if (task.block_tile.box_count == 0) {
      set_to_zero(accumulator.values);
    } else {
      if (accumulator.start(channels, task.end_channel - channel)) {
        add_bins<Bin>(pooling, schedule, task.block_tile, tile, task.split, queues[warp], accumulator);
      }
      accumulator.finish(pooling);
    }
    const auto sync = [](bool vote) { return __syncthreads_or(vote) != 0; };
    if (task.block_tile.splits <= 1 ||
        reduce_splits(schedule, task.block_tile, task.split.split, slice, accumulator, sync)) {
      accumulator.write(target_of<Accumulator>(pooling, task.block_tile, tile, channels));
    }
    if constexpr (!Accumulator::kPairsSlices) {
      break;
    }
  }
}

// `Kind` names the accumulator that the plan has chosen.
template <select::Accumulator Kind, class Accumulator, class Bin>
void gather(Pooling pooling, const select::CudaBackwardPlan& plan) {
  using S = typename Accumulator::Stored;
  constexpr select::AccumulatorShape kShape = shape_of(Kind, sizeof(S));
  static_assert(kShape.warps == Accumulator::kTiles && kShape.channels == Accumulator::kChannels &&
                kShape.channels * kTilePixels == Accumulator::kValues * kWarp &&
                kShape.lane_channels % Accumulator::kLaneChannels == 0);
  constexpr bool kSharedTask = Kind == select::Accumulator::Wide && !Accumulator::kMax;
  Schedule<typename Accumulator::T> schedule;
  const auto memory = make_schedule(pooling, plan, schedule);
  // What follows the kernels of a schedule may start while they run.
  const bool dependent = schedule.kind != ScheduleKind::Direct;
  const auto copy = [&](Strided& tensor, int element_size) {
    return copy_to_channels_last(tensor, pooling.boxes.count, pooling.channels, pooling.sampling.bins, element_size,
                                 dependent);
  };
  const Memory gradient = plan.copies_gradient ? copy(pooling.pooled, sizeof(S)) : Memory();
  const Memory argmax = plan.copies_argmax ? copy(pooling.argmax, sizeof(int)) : Memory();
  const bool packed_gradient = pooling.class_channels() % kShape.lane_channels == 0 &&
                               holds_packs(pooling.pooled, kShape.lane_channels, sizeof(S)) &&
                               (!Accumulator::kMax || holds_packs(pooling.argmax, kShape.lane_channels, sizeof(int)));
  launch_dependent<gather_gradient<Accumulator, Bin, kSharedTask>>(dependent, {plan.blocks, kShape.warps * kWarp},
                                                                   pooling, schedule, plan.slicing, packed_gradient);
}

}  // namespace roi_ops::cuda
