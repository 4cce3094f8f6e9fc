// Accumulates a tile with one channel in each lane. That suits a slice or two of 32 channels, and calls so small that
// the slowest tile sets their time.
#pragma once

#include "regions/cuda/backward/gather/contribution_list.cuh"

namespace roi_ops::cuda {

template <class S>
struct NarrowAccumulator {
  using Stored = S;
  using T = Compute<S>;
  using Contribution = AverageContribution<T>;
  static constexpr bool kMax = false;
  static constexpr int kChannels = kWarp;
  static constexpr int kLaneChannels = 1;
  static constexpr int kValues = kTilePixels;
  static constexpr bool kPairsSlices = false;
  static constexpr int kCapacity = 64;
  static constexpr int kBatch = 16;  // reads in flight
  static constexpr bool kPrefetches = false;

  struct Shared {};

  T values[kValues];

  __device__ NarrowAccumulator(bool /*packed_gradient*/, Shared& /*memory*/) {}

  __device__ __forceinline__ void add_contributions(const Pooling& pooling, Range channels,
                                                    const Contribution* contributions, int count) {
    const S* gradient = pooling.pooled.at<const S>(0, lesser(channels.begin + lane_id(), channels.end - 1), 0, 0);
    __shared__ S incoming[kBatch][kWarp];
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
      S loaded[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        loaded[k] = load_pack<1, Cache::L1>(gradient + contributions[lesser(first + k, count - 1)].offset).values[0];
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        incoming[k][lane_id()] = loaded[k];
      }
#pragma unroll 2
      for (int k = 0; k < lesser(kBatch, count - first); ++k) {
        const Contribution contribution = contributions[first + k];
#pragma unroll
        for (int pixel = 0; pixel < kTilePixels; ++pixel) {
          values[pixel] = fma(contribution.weights[pixel], widened(incoming[k][lane_id()]), values[pixel]);
        }
      }
    }
  }

  __device__ void write(const TileTarget<S>& target) const {
    constexpr int kQuad = 4;
    if (lane_id() >= target.channels) {
      return;
    }
#pragma unroll
    for (int pixel = 0; pixel < kTilePixels; pixel += kQuad) {
      S* result = target.at(pixel, lane_id());
      if (target.packed && target.channel_stride != 1) {
        if (target.has(pixel)) {
          store_pack<kQuad>(result, values + pixel);
        }
        continue;
      }
#pragma unroll
      for (int x = 0; x < kQuad; ++x) {
        if (target.has(pixel + x)) {
          store_pack<1>(result + x * target.column_stride, values + pixel + x);
        }
      }
    }
  }
};

}  // namespace roi_ops::cuda
