// Accumulates a tile as a matrix product on the tensor cores: [channels, contributions] times [contributions, pixels].
//
// A 16-bit gradient is exact in TF32, each weight is split into two TF32 numbers, and sums are float32. Any channel may
// stand in any row of the product, so a lane takes neighbouring ones and reads and writes global memory directly.
// The incoming gradient and the maps must hold packs of 16 bytes.
#pragma once

#include "regions/cuda/backward/gather/wide_accumulator.cuh"

namespace roi_ops::cuda {

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800

template <class S>
struct TensorCoreAccumulator {
  using Stored = S;
  using T = float;
  using Contribution = AverageContribution<float>;
  static constexpr bool kMax = false;
  static constexpr int kChannels = 128;
  static constexpr int kLaneChannels = 16 / sizeof(S);  // that lie together
  static constexpr int kValues = kChannels * kTilePixels / kWarp;
  static constexpr bool kPairsSlices = true;
  static constexpr int kCapacity = 96;
  static constexpr bool kPrefetches = true;
  // Four neighbouring lanes share their channels. Each reads two contributions of a batch, and sums two columns of the
  // tile.
  static constexpr int kQuad = 4;
  static constexpr int kBatch = 2 * kQuad;
  static constexpr int kPackStep = kWarp / kQuad * kLaneChannels;
  static constexpr int kPacks = kChannels / kPackStep;

  struct Shared {};

  float values[kValues];

  __device__ TensorCoreAccumulator(bool /*packed_gradient*/, Shared& /*memory*/) {}

  __device__ __forceinline__ void add_contributions(const Pooling& pooling, Range channels,
                                                    const Contribution* contributions, int count) {
    const S* gradient = opaque_pointer(static_cast<const S*>(pooling.pooled.data) + channels.begin + first_channel());
    const int left = channels.size() - first_channel();
#pragma unroll 1
    for (int first = 0; first < count; first += kBatch) {
      RawPack<S> incoming[2][kPacks] = {};
      Split weights[kTileRows][2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int index = first + half * kQuad + lane_id() % kQuad;
        const bool exists = index < count;
        const Contribution& contribution = contributions[exists ? index : first];
#pragma unroll
        for (int y = 0; y < kTileRows; ++y) {
          weights[y][half] = split(contribution.weights[y * kTileColumns + lane_id() / kQuad]);
        }
#pragma unroll
        for (int k = 0; k < kPacks; ++k) {
          if (exists && k * kPackStep < left) {
            incoming[half][k] = load_raw<Cache::L1>(gradient + contribution.offset + k * kPackStep);
          }
        }
      }
#pragma unroll
      for (int k = 0; k < kPacks * kLaneChannels; k += 2) {
        float rows[4];
#pragma unroll
        for (int a = 0; a < 4; ++a) {
          rows[a] = incoming[a / 2][k / kLaneChannels][k % kLaneChannels + a % 2];
        }
#pragma unroll
        for (int y = 0; y < kTileRows; ++y) {
          multiply_add(rows, weights[y][0].low, weights[y][1].low, &sum(k, y, 0));
          multiply_add(rows, weights[y][0].high, weights[y][1].high, &sum(k, y, 0));
        }
      }
    }
  }

  __device__ void write(const TileTarget<S>& target) {
    const int column = lane_id() % kQuad * 2;
#pragma unroll
    for (int k = 0; k < kTileRows * 2 * kPacks; ++k) {
      const int y = k / (2 * kPacks);
      const int x = k / kPacks % 2;
      const int channel = first_channel() + k % kPacks * kPackStep;
      float pack[kLaneChannels];
#pragma unroll
      for (int c = 0; c < kLaneChannels; ++c) {
        pack[c] = sum(k % kPacks * kLaneChannels + c, y, x);
      }
      if (y < target.rows && column + x < target.columns && channel < target.channels) {
        store_pack<kLaneChannels>(target.at(y * kTileColumns, channel) + (column + x) * target.column_stride, pack);
      }
    }
  }

 private:
  struct Split {
    float high;
    float low;
  };

  __device__ static Split split(float value) {
    const float high = __uint_as_float(__float_as_uint(value) & 0xffffe000U);
    return {high, value - high};
  }

  __device__ static void multiply_add(const float (&a)[4], float b0, float b1, float* sums) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
          "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
  }

  __device__ static int first_channel() { return lane_id() / kQuad * kLaneChannels; }
  __device__ float& sum(int k, int y, int x) { return values[((k / 2 * kTileRows + y) * 2 + k % 2) * 2 + x]; }
};

#else

template <class S>
struct TensorCoreAccumulator : WideAccumulator<S, AverageContributions<S> > {
  using WideAccumulator<S, AverageContributions<S> >::WideAccumulator;
};

#endif

}  // namespace roi_ops::cuda
