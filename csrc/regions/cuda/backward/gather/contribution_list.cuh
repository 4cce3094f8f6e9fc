// Accumulators for many channels work in two phases. First each lane turns a bin into a contribution: the bin's offset
// in the incoming gradient, and its weight on each pixel of the tile. Then the warp goes through the list of
// contributions together, with its lanes across channels.
#pragma once

#include "core/blocked_sum.h"
#include "regions/cuda/backward/gather/upright_bins.cuh"

namespace roi_ops::cuda {

constexpr int kTileQuads = kTilePixels / 4;

template <class T>
struct alignas(16) AverageContribution {
  T weights[kTilePixels];
  int64_t offset;
  unsigned quads;  // a bit for each group of four pixels that has any weight

  // All lanes call emit(exists, write) together. If the bin touches the tile, write(contribution) fills one in.
  template <class Bin, class Emit>
  __device__ static void make(const Bin& bin, const Emit& emit) {
    typename Bin::Weights weights;
    emit(bin.average_weights(weights), [&](AverageContribution& to) {
      AverageContribution contribution = {{}, bin.offset(), 0};
#pragma unroll
      for (int pixel = 0; pixel < kTilePixels; ++pixel) {
        contribution.weights[pixel] = weights[pixel];
      }
#pragma unroll
      for (int quad = 0; quad < kTileQuads; ++quad) {
        const T* four = contribution.weights + 4 * quad;
        contribution.quads |= (four[0] + four[1]) + (four[2] + four[3]) != 0 ? 1U << quad : 0;
      }
      to = contribution;
    });
  }
};

// Keeps the list in shared memory, and hands it to Inner, which does the arithmetic. If all of a tile's contributions
// fit in the list, they serve the block's next slice of channels too.
template <class Inner>
struct ListAccumulator : Inner {
  using S = typename Inner::Stored;
  using T = typename Inner::T;
  using Contribution = typename Inner::Contribution;
  static constexpr int kTiles = 1;
  static constexpr int kBlocksAtOnce = 16;
  static constexpr int kPack = 16 / sizeof(T);
  // The weights of an average are worked out before it is known whether the list is full. If it is, they wait in local
  // memory while the list is summed.
  static constexpr bool kSpillsContribution = !Inner::kMax;

  struct Shared {
    Contribution contributions[Inner::kCapacity];
    typename Inner::Shared inner;
  };
  // When the list is full, it is summed and emptied. The sums then wait in local memory, since the search for more bins
  // needs the registers. The float64 totals of blocked summation (core/blocked_sum.h) are kept there too.
  struct Spill {
    static constexpr int kPacks = Inner::kValues / kPack;

    Pack<T, kPack> packs[kPacks];
    std::conditional_t<kSpillsContribution, Contribution, char> contribution;  // that found no room
    int block_terms;
    bool has_totals;
    Pack<double, 2> totals[Inner::kValues / 2];

    // Adds the block in `packs` to the totals, and leaves in its place either zeros or the whole sums.
    // Inlined, it would make the common path spill.
    __device__ __noinline__ void end_block(bool last) {
#pragma unroll 4
      for (int k = 0; k < kPacks; ++k) {
        Pack<T, kPack> pack = packs[k];
#pragma unroll
        for (int v = 0; v < kPack; v += 2) {
          Pack<double, 2>& stored = totals[(k * kPack + v) / 2];
          Pack<double, 2> pair = has_totals ? stored : Pack<double, 2>{};
          for (int half = 0; half < 2; ++half) {
            pair.values[half] += pack.values[v + half];
            pack.values[v + half] = last ? static_cast<T>(pair.values[half]) : 0;
          }
          if (!last) {
            stored = pair;
          }
        }
        packs[k] = pack;
      }
      block_terms = 0;
      has_totals = true;
    }
  };

  __device__ ListAccumulator(bool packed_gradient, Shared& shared, Spill& own)
      : Inner(packed_gradient, shared.inner), contributions(shared.contributions), spill(opaque_pointer(&own)) {}

  // Returns whether the bins must be searched. They need not be if the list still holds all of them, from the last
  // slice.
  __device__ bool start(Range own_channels, int channels_ahead) {
    channels = own_channels;
    ahead = channels_ahead;
    const bool reusable = complete;
    count = reusable ? count : 0;
    complete = true;
    return !reusable;
  }

  template <class Bin>
  __device__ __forceinline__ void add(const Bin& bin) {
    Contribution::make(bin, [&](bool exists, const auto& write_contribution) {
      const unsigned votes = __ballot_sync(kAllLanes, exists);
      if (ROI_OPS_RARELY(count + __popc(votes) > Inner::kCapacity)) {
        if constexpr (kSpillsContribution) {
          if (exists) {
            write_contribution(spill->contribution);
          }
          make_room(bin.pooling);
          if (exists) {
            contributions[votes_before(votes)] = spill->contribution;
          }
          count = __popc(votes);
          return;
        } else {
          make_room(bin.pooling);
        }
      }
      if (exists) {
        write_contribution(contributions[count + votes_before(votes)]);
        const S* gradient = static_cast<const S*>(bin.pooling.pooled.data) + bin.offset() + channels.begin;
        for (int channel = 0; Inner::kPrefetches && channel < ahead; channel += kLineBytes / sizeof(S)) {
          prefetch<Cache::L2>(gradient + channel);
        }
      }
      count += __popc(votes);
    });
  }

  __device__ __forceinline__ void finish(const Pooling& pooling) {
    if (ROI_OPS_RARELY(!complete) && spill->has_totals) {
      spill->end_block(true);
    }
    add_listed_contributions(pooling);
  }

 private:
  __device__ __forceinline__ void add_listed_contributions(const Pooling& pooling) {
    if (ROI_OPS_RARELY(!complete)) {
#pragma unroll
      for (int k = 0; k < Inner::kValues; k += kPack) {
        const Pack<T, kPack> pack = spill->packs[k / kPack];
#pragma unroll
        for (int v = 0; v < kPack; ++v) {
          this->values[k + v] = pack.values[v];
        }
      }
    } else {
      set_to_zero(this->values);
    }
    __syncwarp();
    Inner::add_contributions(pooling, channels, contributions, count);
    __syncwarp();
  }

  __device__ __forceinline__ void make_room(const Pooling& pooling) {
    add_listed_contributions(pooling);
#pragma unroll
    for (int k = 0; k < Inner::kValues; k += kPack) {
      spill->packs[k / kPack] = packed_as<T, kPack>(this->values + k);
    }
    spill->has_totals = !complete && spill->has_totals;
    spill->block_terms = (complete ? 0 : spill->block_terms) + count;
    if (spill->block_terms + Inner::kCapacity > 3 * kBlockTerms) {
      spill->end_block(false);
    }
    count = 0;
    complete = false;
  }

  Contribution* contributions;
  Spill* spill;
  Range channels;
  int ahead;  // channels that this block has yet to sum, for prefetching
  int count = 0;
  bool complete = false;  // whether all of the tile's contributions so far are on the list
};

}  // namespace roi_ops::cuda
