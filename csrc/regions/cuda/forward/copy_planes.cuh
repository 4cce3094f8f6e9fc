// Copies four contiguous planes of the map to shared memory, interleaved, so that one load there reads a pixel of each.
#pragma once

#include "regions/cuda/readers.cuh"
#include "regions/plan/forward.h"

namespace roi_ops::cuda {

constexpr int kPlanes = select::kStridedChannels;

// The last channel stands in for those beyond.
template <int Threads, class S>
__device__ void copy_planes(const Pooling& pooling, int image, Range channels, int plane, Pack<S, kPlanes>* copy) {
  constexpr int kDepth = 6;
  const Map& map = pooling.maps[0];
  const StridedReader<S, kPlanes> reader(map.pixels.at<const S>(image, channels.begin * pooling.planes() + plane, 0, 0),
                                         map.pixels.channel * pooling.planes(), channels.size());
  const int pixels = map.size.y * map.size.x;
#pragma unroll 1
  for (int first = threadIdx.x; first < pixels; first += kDepth * Threads) {
    Pack<S, kPlanes> values[kDepth];
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      values[k] = reader.read(lesser(first + k * Threads, pixels - 1));
    }
#pragma unroll
    for (int k = 0; k < kDepth; ++k) {
      if (first + k * Threads < pixels) {
        copy[first + k * Threads] = values[k];
      }
    }
  }
}

}  // namespace roi_ops::cuda
