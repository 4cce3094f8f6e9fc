// The terms of a tile with many channels. A term is one bin's place in the incoming gradient, with its weights on the
// tile. Lanes make terms side by side; the warp then goes through them together, with its lanes across channels.
#pragma once

#include "common/blocked_sum.h"
#include "cuda/backward/upright_bins.cuh"

namespace roi_ops::cuda {

template <class T>
struct alignas(16) AverageTerm {
  T weights[kTilePixels];
  int64_t offset;
  unsigned quads;  // a bit for each run of four pixels that has any weight

  // All lanes call emit(whether there is a term, a function that writes it) together.
  template <class Bin, class Emit>
  __device__ static void make(const Bin& bin, const Emit& emit) {
    typename Bin::Weights weights;
    emit(bin.weigh_average(weights), [&](AverageTerm& to) {
      AverageTerm term = {{}, bin.offset(), 0};
#pragma unroll
      for (int pixel = 0; pixel < kTilePixels; ++pixel) {
        term.weights[pixel] = weights[pixel];
      }
#pragma unroll
      for (int quad = 0; quad < kTilePixels / 4; ++quad) {
        const T* four = term.weights + 4 * quad;
        term.quads |= (four[0] + four[1]) + (four[2] + four[3]) != 0 ? 1U << quad : 0;
      }
      to = term;
    });
  }
};

// The sums of a tile by way of its terms, with the arithmetic of an Adder. Terms wait in shared memory, where they
// serve the next slice of channels too if all of them fit.
template <class Adder>
struct TermSums : Adder {
  using S = typename Adder::Stored;
  using T = typename Adder::T;
  using Term = typename Adder::Term;
  static constexpr int kTiles = 1;
  static constexpr int kTermsPerPart = 64;
  static constexpr int kBlocksAtOnce = 16;
  static constexpr int kPack = 16 / sizeof(T);
  // An average's weights are known before there is room for them; other terms are worked out as they are written.
  static constexpr bool kStashesTerm = !Adder::kMax;

  struct Shared {
    Term terms[Adder::kCapacity];
    typename Adder::Shared adder;
  };
  // Sums are set aside in local memory when the list fills up, which leaves the registers to the search.
  // Their blocked summation (common/blocked_sum.h) works on the stash alone, since registers have no room for it.
  struct Stash {
    static constexpr int kPacks = Adder::kValues / kPack;

    Pack<T, kPack> packs[kPacks];
    std::conditional_t<kStashesTerm, Term, char> term;  // that found no room
    int block_terms;
    bool has_totals;
    Pack<double, 2> totals[Adder::kValues / 2];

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

  __device__ TermSums(bool packed_gradient, Shared& shared, Stash& own)
      : Adder(packed_gradient, shared.adder), terms(shared.terms), stash(kept_whole(&own)) {}

  // Returns whether the tile's bins must be added.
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
    Term::make(bin, [&](bool exists, const auto& write_term) {
      const unsigned votes = __ballot_sync(kAllLanes, exists);
      if (ROI_OPS_RARELY(count + __popc(votes) > Adder::kCapacity)) {
        if constexpr (kStashesTerm) {
          if (exists) {
            write_term(stash->term);
          }
          make_room(bin.pooling);
          if (exists) {
            terms[votes_before(votes)] = stash->term;
          }
          count = __popc(votes);
          return;
        } else {
          make_room(bin.pooling);
        }
      }
      if (exists) {
        write_term(terms[count + votes_before(votes)]);
        const S* gradient = static_cast<const S*>(bin.pooling.pooled.data) + bin.offset() + channels.begin;
        for (int channel = 0; Adder::kPrefetches && channel < ahead; channel += kLineBytes / sizeof(S)) {
          prefetch<Cache::L2>(gradient + channel);
        }
      }
      count += __popc(votes);
    });
  }

  __device__ __forceinline__ void finish(const Pooling& pooling) {
    if (ROI_OPS_RARELY(!complete) && stash->has_totals) {
      stash->end_block(true);
    }
    add_listed_terms(pooling);
  }

 private:
  __device__ __forceinline__ void add_listed_terms(const Pooling& pooling) {
    if (ROI_OPS_RARELY(!complete)) {
#pragma unroll
      for (int k = 0; k < Adder::kValues; k += kPack) {
        const Pack<T, kPack> pack = stash->packs[k / kPack];
#pragma unroll
        for (int v = 0; v < kPack; ++v) {
          this->values[k + v] = pack.values[v];
        }
      }
    } else {
      set_to_zero(this->values);
    }
    __syncwarp();
    Adder::add_terms(pooling, channels, terms, count);
    __syncwarp();
  }

  __device__ __forceinline__ void make_room(const Pooling& pooling) {
    add_listed_terms(pooling);
#pragma unroll
    for (int k = 0; k < Adder::kValues; k += kPack) {
      stash->packs[k / kPack] = packed_as<T, kPack>(this->values + k);
    }
    stash->has_totals = !complete && stash->has_totals;
    stash->block_terms = (complete ? 0 : stash->block_terms) + count;
    if (stash->block_terms + Adder::kCapacity > 2 * kBlockTerms) {
      stash->end_block(false);
    }
    count = 0;
    complete = false;
  }

  Term* terms;
  Stash* stash;
  Range channels;
  int ahead;  // channels that the terms will serve
  int count = 0;
  bool complete = false;  // whether all of the tile's terms so far are on the list
};

}  // namespace roi_ops::cuda
