// The transpose of pooling on CUDA, without floating-point atomics and without clearing the gradient first.
//
// A block owns a strip of the gradient for a slice or two of channels, and each of its warps one tile of the strip. A
// warp finds the bins that land on its tile (tile_search.cuh), sums them in registers (the *_sums.cuh files) and writes
// each element once. Where boxes crowd, several blocks share a strip (schedule.cu), and the last to finish adds up
// their parts in order. The order of every sum follows from the boxes alone, so the result repeats bit for bit.
//
// For each slice, a Sums gets start(), add() with a bin in each lane, finish() and write(). It takes kChannels at a
// time, leaves kValues in each lane, and wants kTiles warps in a block.
#pragma once

#include <algorithm>

#include "cuda/backward/tile_search.cuh"
#include "cuda/common/channels_last.h"
#include "cuda/common/dependent_launch.cuh"

namespace roi_ops::cuda {

// Leaves this block's part in memory. Returns true to the block that finishes last, with the total in `sums`.
template <class Sums, class T>
__device__ bool join_parts(const Schedule<T>& schedule, const Strip& strip, int part, int slice, Sums& sums) {
  constexpr int kThreads = Sums::kTiles * kWarp;
  constexpr int kPack = lesser<int>(Sums::kValues, 16 / sizeof(T));
  const auto stored = [&](int index, int value) {
    const int64_t block = int64_t{strip.first_part + index} * schedule.slices + slice;
    return schedule.partial_sums + (block * Sums::kValues + value) * kThreads + threadIdx.x * kPack;
  };
#pragma unroll
  for (int k = 0; k < Sums::kValues; k += kPack) {
    store_pack<kPack>(stored(part, k), sums.values + k);
  }
  __threadfence();
  __syncthreads();
  // The count wraps to zero, ready for the next launch.
  const unsigned last = strip.parts - 1;
  unsigned* arrivals = schedule.arrivals + int64_t{strip.first_part} * schedule.slices + slice;
  if (__syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, last) == last) == 0) {
    return false;
  }
  __threadfence();
  set_to_zero(sums.values);
  constexpr int kPartsAtOnce = greater(16 / Sums::kValues, 1);
#pragma unroll kPartsAtOnce
  for (int index = 0; index < strip.parts; ++index) {
#pragma unroll
    for (int k = 0; k < Sums::kValues; k += kPack) {
      const Pack<T, kPack> pack = load_pack<kPack, Cache::L2>(stored(index, k));
#pragma unroll
      for (int v = 0; v < kPack; ++v) {
        sums.values[k + v] += pack.values[v];
      }
    }
  }
  return true;
}

template <class Sums>
__device__ TileTarget<typename Sums::Stored> target_of(const Pooling& pooling, const Strip& strip, const Tile& tile,
                                                       Range channels) {
  const Strided& pixels = pooling.maps[strip.map()].pixels;
  const int64_t channel_stride = pixels.channel * pooling.planes();
  const int channel = channels.begin * pooling.planes() + tile.section.plane;
  // Gradient maps are dense and freshly allocated, so only their sizes can misalign a pack.
  const bool packed = channel_stride == 1
                          ? (channels.begin | channels.end | static_cast<int>(pixels.column)) % Sums::kLaneChannels == 0
                          : pixels.column == 1 && tile.map_size.x % 4 == 0;
  return {pixels.at<typename Sums::Stored>(strip.image(), channel, strip.top, tile.pixels.x.begin),
          pixels.row,
          pixels.column,
          channel_stride,
          tile.map_size.y - strip.top,
          tile.map_size.x - tile.pixels.x.begin,
          channels.size(),
          packed};
}

// How channels are shared out among blocks. A part of a crowded strip takes one slice.
struct Slicing {
  int per_section;
  int per_ordinary_block;
  bool packed_gradient;

  ROI_OPS_INLINE int blocks_per_section(int per_block) const {
    return per_block == 1 ? per_section : ceil_div(per_section, 2);
  }
};

template <class Sums, class Bin, class T = typename Sums::T>
__global__ __launch_bounds__(Sums::kTiles* kWarp,
                             Sums::kBlocksAtOnce) void gather_gradient(const __grid_constant__ Pooling pooling,
                                                                       const __grid_constant__ Schedule<T> schedule,
                                                                       Slicing slicing) {
  __shared__ typename Sums::Shared shared;
  __shared__ BoxQueue<T> queues[Sums::kTiles];

  // The parts of crowded strips come first, then all other strips.
  const unsigned crowded_blocks = schedule.most_parts * schedule.slices;
  const bool crowded = blockIdx.x < crowded_blocks;
  const int per_block = crowded ? 1 : slicing.per_ordinary_block;
  const int blocks_per_section = slicing.blocks_per_section(per_block);
  const unsigned blocks_per_strip = blocks_per_section * pooling.sections();
  const unsigned index = crowded ? blockIdx.x : blockIdx.x - crowded_blocks;
  const int item = blocks_per_strip == 1 ? index : index / blocks_per_strip;
  const int block = index - item * blocks_per_strip;
  await_previous_kernel();
  if (crowded && item >= *schedule.part_count) {
    return;
  }
  const StripPart part = crowded ? schedule.parts[item] : StripPart{item, 0};
  if (Sums::kTiles == 1 && schedule.shortlists != nullptr) {
    prefetch<Cache::L1>(schedule.shortlists + int64_t{part.strip} * kWarp + lane_id());
  }
  const Strip strip = ROI_OPS_RARELY(schedule.strips == nullptr) ? schedule.unweighed_strip(pooling, part.strip)
                                                                 : schedule.strips[part.strip];
  if (!crowded && strip.parts > 0) {
    return;
  }

  const int warp = Sums::kTiles == 1 ? 0 : threadIdx.x / kWarp;
  const int left = strip.left + warp * kTileColumns;
  const int section = pooling.sections() == 1 ? 0 : block / blocks_per_section;
  const Tile tile = {{{strip.top, strip.top + kTileRows}, {left, left + kTileColumns}},
                     pooling.maps[strip.map()].size,
                     section_at(pooling, section)};
  const int first_slice = (block - section * blocks_per_section) * per_block;
  const int first = tile.section.channels.begin + first_slice * Sums::kChannels;
  const int end = lesser(tile.section.channels.end, first + per_block * Sums::kChannels);

  typename Sums::Stash stash;
  Sums sums(slicing.packed_gradient, shared, stash);
  int slice = section * slicing.per_section + first_slice;
#pragma unroll 1
  for (int channel = first; channel < end; channel += Sums::kChannels, ++slice) {
    const Range channels = {channel, lesser(channel + Sums::kChannels, end)};
    if (strip.box_count == 0) {
      set_to_zero(sums.values);
    } else {
      if (sums.start(channels, end - channel)) {
        add_bins<Bin>(pooling, schedule, strip, tile, part, queues[warp], sums);
      }
      sums.finish(pooling);
    }
    if (strip.parts <= 1 || join_parts(schedule, strip, part.part, slice, sums)) {
      sums.write(target_of<Sums>(pooling, strip, tile, channels));
    }
    if constexpr (Sums::kBlocksToPair == 0) {
      break;
    }
  }
}

// How many channels of the incoming gradient to copy at a time, if there is room for `fit`.
template <class Sums>
int channels_per_batch(const Pooling& pooling, int64_t fit) {
  if (fit >= pooling.channels || pooling.deformation.classes > 1) {
    return pooling.channels;
  }
  const int unit = fit >= Sums::kChannels ? Sums::kChannels : Sums::kLaneChannels;
  const int units = ceil_div(pooling.channels, unit);
  return ceil_div(units, ceil_div(units, std::max(static_cast<int>(fit) / unit, 1))) * unit;
}

template <class Sums, class Bin>
void gather(const Pooling& whole) {
  using S = typename Sums::Stored;
  const bool reads_packs =
      Sums::kChannels >= kWarp && whole.boxes.count > 0 && !(Sums::kLaneChannels <= 4 && too_small_to_plan(whole));
  const bool scattered = reads_packs && whole.pooled.channel > 1;
  // Some terms find their winners at the gradient's offset, so that both must lie alike.
  const bool copies_both =
      Sums::kSharesOffset && whole.boxes.count > 0 && (scattered || !same_strides(whole.pooled, whole.winners));
  const bool copies_gradient = scattered || copies_both;
  const bool copies_winners =
      copies_both || (reads_packs && Sums::kMax && !Sums::kSharesOffset && whole.winners.channel > 1);
  const int64_t copied_per_channel =
      whole.boxes.count * whole.bin_count() *
      static_cast<int64_t>((copies_gradient ? sizeof(S) : 0) + (copies_winners ? sizeof(int) : 0));

  // All scratch together stays under the size of the pooled values and the maps. Only the 20 bytes a box that every
  // schedule needs may come on top, and the boxes themselves are that large.
  const int64_t allowance = (whole.map_elements() + whole.pooled_elements()) * static_cast<int64_t>(sizeof(S));
  const int64_t for_copies = copies_both ? allowance * 5 / 8 : allowance / 2;
  const int batch =
      copied_per_channel > 0 ? channels_per_batch<Sums>(whole, for_copies / copied_per_channel) : whole.channels;
  const int slices_per_section = ceil_div(batch / whole.deformation.classes, Sums::kChannels);
  const auto slices = static_cast<int>(grid_of(int64_t{slices_per_section} * whole.sections()));
  const StripCost cost = {Sums::kTiles, slices, Sums::kValues * Sums::kTiles * kWarp, Sums::kTermsPerPart,
                          std::max<int64_t>(allowance * 9 / 10 - copied_per_channel * batch, 0)};
  Schedule<typename Sums::T> schedule = {};
  const c10::DataPtr memory = make_schedule(whole, cost, schedule);
  // Two slices in a block share the search, but need enough blocks to keep the device busy. Zero means never.
  const int per_block =
      int64_t{schedule.strip_count} * slices >= Sums::kBlocksToPair && Sums::kBlocksToPair > 0 ? 2 : 1;
  Slicing slicing = {slices_per_section, per_block, false};
  const unsigned grid =
      grid_of(int64_t{schedule.most_parts} * slices +
              int64_t{schedule.strip_count} * slicing.blocks_per_section(per_block) * whole.sections());

  const bool planned = schedule.sorted();
  for (int first = 0; first < whole.channels; first += batch) {
    Pooling pooling = narrowed<S>(whole, {first, std::min(first + batch, whole.channels)});
    const auto copy = [&](Strided& tensor, int element_size) {
      return interleave(tensor, pooling.boxes.count, pooling.channels, pooling.sampling.bins, element_size,
                        planned && first == 0);
    };
    const c10::DataPtr gradient = copies_gradient ? copy(pooling.pooled, sizeof(S)) : c10::DataPtr();
    const c10::DataPtr winners = copies_winners ? copy(pooling.winners, sizeof(int)) : c10::DataPtr();
    slicing.packed_gradient = pooling.class_channels() % Sums::kLaneChannels == 0 &&
                              holds_packs(pooling.pooled, Sums::kLaneChannels, sizeof(S)) &&
                              (!Sums::kMax || holds_packs(pooling.winners, Sums::kLaneChannels, sizeof(int)));
    launch_overlapping<gather_gradient<Sums, Bin>>(planned, grid, Sums::kTiles * kWarp, pooling, schedule, slicing);
  }
}

}  // namespace roi_ops::cuda
