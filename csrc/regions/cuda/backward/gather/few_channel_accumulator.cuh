// Accumulates a tile for a few channels. Each lane adds up its own bins for all pixels and channels, and a warp
// reduction follows.
#pragma once

#include "core/blocked_sum.h"
#include "core/cuda/warp.cuh"
#include "regions/cuda/backward/gather/upright_bins.cuh"

namespace roi_ops::cuda {

template <class S, bool Max, class Gradient, int Channels = 16 / sizeof(Compute<S>)>
struct FewChannelAccumulator {
  using Stored = S;
  using T = Compute<S>;
  static constexpr bool kMax = Max;
  static constexpr int kTiles = 4;
  static constexpr int kChannels = Channels;
  static constexpr int kLaneChannels = 1;
  static constexpr int kValues = Channels * kTilePixels / kWarp;  // that a lane holds in the end
  static constexpr bool kPairsSlices = false;
  static constexpr int kBlocksAtOnce = 4;

  struct Shared {};
  using Spill = BlockTotals<Channels * kTilePixels>;

  T values[Channels * kTilePixels];  // [channel][pixel]
  BlockedSums<T, Channels * kTilePixels> blocks;
  Range channels;

  __device__ FewChannelAccumulator(bool /*packed_gradient*/, Shared& /*memory*/, Spill& spill) : blocks(spill) {}

  // Returns whether the bins must be added.
  __device__ bool start(Range own_channels, int /*channels_ahead*/) {
    channels = own_channels;
    set_to_zero(values);
    blocks.restart();
    return true;
  }

  template <class Bin>
  __device__ __forceinline__ void add(const Bin& bin) {
    blocks.count(values);
    typename Bin::Weights weights;
    // Loaded first, so that the load is in flight while the weights are worked out.
    const Pack<Gradient, Channels> gradient = read<Gradient>(bin, bin.pooling.pooled);
    bool lands = bin.exists;
    if constexpr (!Max) {
      lands = bin.average_weights(weights);
    }
    if (!lands) {
      return;
    }
    const auto add_channel = [&](int c, const typename Bin::Weights& own) {
#pragma unroll
      for (int pixel = 0; pixel < kTilePixels; ++pixel) {
        values[c * kTilePixels + pixel] = own.added(pixel, gradient[c], values[c * kTilePixels + pixel]);
      }
    };
    if constexpr (Max) {
      bin.for_each_argmax(read<int>(bin, bin.pooling.argmax), channels.size(), add_channel);
    } else {
#pragma unroll
      for (int c = 0; c < Channels; ++c) {
        add_channel(c, weights);
      }
    }
  }

  __device__ void finish(const Pooling& /*pooling*/) {
    blocks.finish(values);
    sum_across_lanes<Channels * kTilePixels, kWarp>(values);
  }

  __device__ void write(const TileTarget<S>& target) const {
#pragma unroll
    for (int k = 0; k < kValues; ++k) {
      const int index = lane_id() * kValues + k;
      if (index / kTilePixels < target.channels && target.has(index % kTilePixels)) {
        *target.at(index % kTilePixels, index / kTilePixels) = static_cast<S>(values[k]);
      }
    }
  }

 private:
  template <class Value>
  __device__ Pack<Value, Channels> read(const TileBin<T>& bin, const Strided& tensor) const {
    return load_strided<Channels, Cache::L1>(tensor.at<const Value>(bin.box.row, channels.begin, bin.i, bin.j),
                                             tensor.channel, channels.size());
  }
};

}  // namespace roi_ops::cuda
