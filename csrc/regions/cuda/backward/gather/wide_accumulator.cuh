// Accumulates a tile for many channels, with 16 bytes of them in each lane. The incoming gradient is double-buffered in
// shared memory with asynchronous copies, which hide its latency at no cost in registers.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "regions/cuda/backward/gather/contributions.cuh"

namespace roi_ops::cuda {

template <class S, class Contributions>
struct WideAccumulator {
  using Stored = S;
  using Gradient = typename Contributions::Gradient;
  using T = Compute<S>;
  using Contribution = typename Contributions::Contribution;
  using Incoming = typename Contributions::Incoming;
  static constexpr bool kMax = Contributions::kMax;
  static constexpr bool kSharesOffset = Contributions::kSharesOffset;
  static constexpr bool kPrefetches = false;
  static constexpr int kCapacity = Contributions::kCapacity;
  static constexpr int kLaneChannels = Contributions::kLaneChannels;
  static constexpr int kChannels = kWarp * kLaneChannels;
  static constexpr int kValues = Contributions::kValues;  // that a lane holds in the end
  static constexpr bool kPairsSlices = true;
  static constexpr int kBatch = Contributions::kBatch;
  static constexpr int kQuad = 4;  // pixels in a pack
  static constexpr int kPitch = kTilePixels + kQuad;

  union alignas(32) Shared {
    Incoming incoming[Contributions::kStages * kBatch];
    S planes[kChannels / 2 * kPitch];
  };

  T values[kValues];  // [pixel][channel]
  Shared& shared;
  bool packed;

  __device__ WideAccumulator(bool packed_gradient, Shared& memory) : shared(memory), packed(packed_gradient) {}

  __device__ __forceinline__ void add_contributions(const Pooling& pooling, Range channels,
                                                    const Contribution* contributions, int count) {
    constexpr int kLead = (Contributions::kStages - 1) * kBatch;
#pragma unroll 1
    for (int first = -kLead, slot = 0; first < count; first += kBatch, slot = kLead - slot) {
      if (first + kLead < count) {
        fetch(pooling, channels, contributions + first + kLead, count - first - kLead, shared.incoming + slot);
      }
      __pipeline_commit();
      __pipeline_wait_prior(Contributions::kStages - 1);
      if (first >= 0) {
        Contributions::add(contributions + first, shared.incoming + (kLead - slot), lesser(kBatch, count - first),
                           values);
      }
    }
  }

  __device__ void write(const TileTarget<S>& target) {
    if (target.channel_stride != 1 || !target.packed) {
      write_through_shared<0>(target);
      write_through_shared<kLaneChannels / 2>(target);
    } else if (lane_id() * kLaneChannels < target.channels) {
      S* row = target.first + lane_id() * kLaneChannels;
#pragma unroll
      for (int y = 0; y < kTileRows; ++y, row += target.row_stride) {
        S* pixel = row;
#pragma unroll
        for (int x = 0; x < kTileColumns; ++x, pixel += target.column_stride) {
          if (y < target.rows && x < target.columns) {
            store_pack<kLaneChannels>(pixel, values + (y * kTileColumns + x) * kLaneChannels);
          }
        }
      }
    }
  }

 private:
  __device__ static int64_t argmax_offset(const Contribution& contribution) {
    if constexpr (kMax && !kSharesOffset) {
      return contribution.argmax_offset;
    } else {
      return contribution.offset;
    }
  }

  // Starts to copy the incoming gradient of a batch of contributions, each lane its own channels.
  __device__ __forceinline__ void fetch(const Pooling& pooling, Range channels, const Contribution* contributions,
                                        int count, Incoming* incoming) const {
    const int channel = channels.begin + lane_id() * kLaneChannels;
    if (channel < channels.end && packed) {
      const Gradient* gradient = opaque_pointer(static_cast<const Gradient*>(pooling.pooled.data) + channel);
      const int* argmax = static_cast<const int*>(pooling.argmax.data) + channel;
      // A load from shared memory would wait for the copies before it, so offsets come first where registers allow.
      int64_t offsets[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (!kMax && (k == 0 || k < count)) {
          offsets[k] = contributions[k].offset;
        }
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (k == 0 || k < count) {
          fetch_pack(incoming[k].gradient[lane_id()], gradient + (kMax ? contributions[k].offset : offsets[k]));
          if constexpr (kMax) {
            fetch_pack(incoming[k].argmax[lane_id()], argmax + argmax_offset(contributions[k]));
          }
        }
      }
    } else if (ROI_OPS_RARELY(channel < channels.end)) {
#pragma unroll 1
      for (int k = 0; k < lesser(kBatch, count); ++k) {
        fetch_each(incoming[k].gradient[lane_id()], pooling.pooled, contributions[k].offset, {channel, channels.end});
        if constexpr (kMax) {
          fetch_each(incoming[k].argmax[lane_id()], pooling.argmax, argmax_offset(contributions[k]),
                     {channel, channels.end});
        }
      }
    }
  }

  template <class Value>
  __device__ static void fetch_pack(Pack<Value, kLaneChannels>& to, const Value* from) {
    __pipeline_memcpy_async(&to, from, sizeof(to));
  }

  template <class Value>
  __device__ static void fetch_each(Pack<Value, kLaneChannels>& to, const Strided& tensor, int64_t offset,
                                    Range channels) {
    const int64_t step = tensor.channel;
    const Value* from = tensor.at<const Value>(0, channels.begin, 0, 0) + offset;
    const int count = channels.size();
    if constexpr (sizeof(Value) < 4) {  // too small for an asynchronous copy
      to = load_strided<kLaneChannels, Cache::L1>(from, step, count);
    } else {
#pragma unroll
      for (int c = 0; c < kLaneChannels; ++c) {
        if (c < count) {
          __pipeline_memcpy_async(to.values + c, from + c * step, sizeof(Value));
        }
      }
    }
  }

  // Transposes half of each lane's channels, from First on, through shared memory, so that the stores coalesce in any
  // layout.
  template <int First>
  __device__ __forceinline__ void write_through_shared(const TileTarget<S>& target) {
    constexpr int kHalf = kLaneChannels / 2;
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kHalf * kTilePixels; k += kQuad) {
      T quad[kQuad];
#pragma unroll
      for (int x = 0; x < kQuad; ++x) {
        quad[x] = values[(k % kTilePixels + x) * kLaneChannels + First + k / kTilePixels];
      }
      *reinterpret_cast<Pack<S, kQuad>*>(shared.planes + (k / kTilePixels * kWarp + lane_id()) * kPitch +
                                         k % kTilePixels) = packed_as<S, kQuad>(quad);
    }
    __syncwarp();
    const auto channel_of = [](int plane) { return plane % kWarp * kLaneChannels + First + plane / kWarp; };
    if (target.packed) {
      constexpr int kQuads = kTilePixels / kQuad;
      const int pixel = lane_id() % kQuads * kQuad;
      S* result = target.at(pixel, lane_id() / kQuads * kLaneChannels);
#pragma unroll
      for (int plane = 0; plane < kHalf * kWarp; plane += kWarp / kQuads) {
        if (target.has(pixel) && channel_of(plane) + lane_id() / kQuads * kLaneChannels < target.channels) {
          const auto quad =
              *reinterpret_cast<const Pack<S, kQuad>*>(shared.planes + (plane + lane_id() / kQuads) * kPitch + pixel);
          store_pack<kQuad>(result + channel_of(plane) * target.channel_stride, quad.values);
        }
      }
      return;
    }
#pragma unroll 4
    for (unsigned k = lane_id(); k < kHalf * kWarp * kTilePixels; k += kWarp) {
      const int pixel = target.channel_stride == 1 ? k / (kHalf * kWarp) : k % kTilePixels;
      const int plane = target.channel_stride == 1 ? k % kHalf * kWarp + k / kHalf % kWarp : k / kTilePixels;
      if (target.has(pixel) && channel_of(plane) < target.channels) {
        *target.at(pixel, channel_of(plane)) = shared.planes[plane * kPitch + pixel];
      }
    }
  }
};

}  // namespace roi_ops::cuda
