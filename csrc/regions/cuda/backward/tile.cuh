// A tile of the gradient, and the weights with which samples land on it.
#pragma once

#include "core/cuda/warp.cuh"
#include "regions/geometry/items.h"
#include "regions/geometry/pixel_bins.h"

namespace roi_ops::cuda {

struct Tile {
  PerAxis<Range> pixels;
  PerAxis<int> map_size;
  Section section;
};

// The samples' weights are summed along each axis before they enter a pixel's sum. Short blocks keep that error small.
constexpr int kSamplesInBlock = 32;
static_assert(kSamplesInBlock * kSamplesInBlock >= kMaxSamplingRatio);  // so that the blocks make a short sum too

// The rows or the columns of a tile.
template <class T>
struct TileAxis {
  const Sampling& sampling;
  Range pixels;
  int map_size;

  // The positions of the samples that give these pixels any weight.
  __device__ Interval<T> positions() const { return map_limits<T>(sampling, map_size) & positions_reaching<T>(pixels); }
  __device__ Range near(const Samples<T>& all) const { return samples_within(all, all.on_map, positions()); }

  template <int Pixels>
  __device__ __forceinline__ void add_sample(T position, T scale, T (&weights)[Pixels]) const {
    const T local = settled_position(sampling, map_size, position) - static_cast<T>(pixels.begin);
#pragma unroll
    for (int k = 0; k < Pixels; ++k) {
      weights[k] = fma(weight_on(static_cast<T>(k), local), scale, weights[k]);
    }
  }

  // The summed weights of the samples in `range`. Returns whether any of them is near.
  template <int Pixels>
  __device__ __forceinline__ bool axis_weights(const Samples<T>& all, Range range, T scale,
                                               T (&weights)[Pixels]) const {
    const Interval<T> limits = positions();
    bool any = false;
    set_to_zero(weights);
#pragma unroll 1
    for (int q = range.begin; q < range.end; ++q) {
      const T position = all.position(q);
      if (limits.contains(position)) {
        any = true;
        add_sample(position, scale, weights);
      }
    }
    return any;
  }

  template <int Pixels>
  __device__ __forceinline__ bool mean_weights(const Samples<T>& all, T (&weights)[Pixels]) const {
    Range range = ROI_OPS_RARELY(all.on_map.size() > kFewSamples) ? near(all) : all.on_map;
    bool any = axis_weights(all, first_block(range), all.scale, weights);
#pragma unroll 1
    while (ROI_OPS_RARELY(range.size() > kSamplesInBlock)) {
      range.begin += kSamplesInBlock;
      T block[Pixels];
      any |= axis_weights(all, first_block(range), all.scale, block);
#pragma unroll
      for (int k = 0; k < Pixels; ++k) {
        weights[k] += block[k];
      }
    }
    return any;
  }

  // The weights of a bin of whole pixels. Returns whether it holds any of these.
  template <int Pixels>
  __device__ __forceinline__ bool pixel_bin_weights(const Pooling& pooling, const Box<T>& box, int bin, Dim dim,
                                                    T (&weights)[Pixels]) const {
    return with_pixel_bin(pooling, box, bin, dim, [&](const auto& own) -> bool {
#pragma unroll
      for (int k = 0; k < Pixels; ++k) {
        weights[k] = own.pixels.contains(pixels.begin + k) ? own.weight(pixels.begin + k) * own.scale : 0;
      }
      return !(own.pixels & pixels).empty();
    });
  }

 private:
  __device__ static Range first_block(Range range) {
    return {range.begin, lesser(range.end, range.begin + kSamplesInBlock)};
  }
};

}  // namespace roi_ops::cuda
