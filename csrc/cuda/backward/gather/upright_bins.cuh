// A tile of the gradient, and the weights with which the samples of an upright bin land on it.
#pragma once

#include "cuda/backward/gather/schedule.h"
#include "cuda/common/warp.cuh"
#include "geometry/reach.h"
#include "geometry/taps.h"

namespace roi_ops::cuda {

struct Tile {
  PerAxis<Range> pixels;
  PerAxis<int> map_size;
  Section section;
};

// The weight on pixel (y, x) of the tile is rows[y] * columns[x].
template <class T>
struct TileWeights {
  T rows[kTileRows];
  T columns[kTileColumns];

  __device__ T operator[](int pixel) const { return rows[pixel / kTileColumns] * columns[pixel % kTileColumns]; }
  __device__ T added(int pixel, T gradient, T sum) const {
    return fma(rows[pixel / kTileColumns] * gradient, columns[pixel % kTileColumns], sum);
  }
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
    Range range = ROI_OPS_RARELY(all.on_map.size() > 12) ? near(all) : all.on_map;
    bool any = false;
    set_to_zero(weights);
#pragma unroll 1
    do {
      T block[Pixels];
      any |= axis_weights(all, {range.begin, lesser(range.end, range.begin + kSamplesInBlock)}, all.scale, block);
#pragma unroll
      for (int k = 0; k < Pixels; ++k) {
        weights[k] += block[k];
      }
      range.begin += kSamplesInBlock;
    } while (!range.empty());
    return any;
  }
};

// One lane's bin. A lane that has none gets a copy of another's, with `exists` false.
template <class T>
struct TileBin {
  const Pooling& pooling;
  const Tile& tile;
  Box<T> box;
  int i;
  int j;
  bool exists;

  __device__ static PerAxis<Range> bins_near(const Pooling& pooling, const Tile& tile, const Box<T>& box) {
    return upright_bins_reaching(pooling, box, tile.section.bins, tile.pixels);
  }

  __device__ int64_t offset() const { return pooling.pooled.offset(box.row, 0, i, j); }
  __device__ int64_t argmax_offset() const { return pooling.argmax.offset(box.row, 0, i, j); }
  __device__ TileAxis<T> tile_axis(Dim dim) const {
    return {pooling.sampling, along(dim, tile.pixels), along(dim, tile.map_size)};
  }
};

// A bin of upright samples, deformable or not.
template <class T>
struct UprightTileBin : TileBin<T> {
  using Weights = TileWeights<T>;
  using TileBin<T>::tile_axis;

  __device__ Samples<T> samples(Dim dim) const {
    return bin_samples<false>(this->pooling, this->box, this->tile.section.offset_class, this->i, this->j, dim);
  }

  // Returns whether the bin exists and lands on the tile.
  __device__ __forceinline__ bool average_weights(Weights& weights) const {
    const bool on_rows = tile_axis(Dim::Y).mean_weights(samples(Dim::Y), weights.rows);
    const bool on_columns = tile_axis(Dim::X).mean_weights(samples(Dim::X), weights.columns);
    return this->exists && on_rows && on_columns;
  }

  // Calls add(channel, weights) for each channel whose argmax sample lands on the tile.
  template <int Channels, class Add>
  __device__ __forceinline__ void for_each_argmax(const Pack<int, Channels>& argmax, const Add& add) const {
    const Samples<T> y = samples(Dim::Y);
    const Samples<T> x = samples(Dim::X);
    if (x.total == 0) {
      return;
    }
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      const int number = clamped(argmax.values[c], -1, y.total * x.total);
      const PerAxis<int> q = {number / x.total, number % x.total};
      Weights weights;
      if (number >= 0 && tile_axis(Dim::Y).axis_weights(y, y.on_map & Range{q.y, q.y + 1}, T(1), weights.rows) &&
          tile_axis(Dim::X).axis_weights(x, x.on_map & Range{q.x, q.x + 1}, T(1), weights.columns)) {
        add(c, weights);
      }
    }
  }
};

// Where a tile's sums go.
template <class S>
struct TileTarget {
  S* first;  // top left pixel, first channel
  int64_t row_stride;
  int64_t column_stride;
  int64_t channel_stride;
  int rows;  // that lie on the map
  int columns;
  int channels;
  bool packed;  // whether neighbouring channels, or else neighbouring pixels, can be written in packs

  __device__ bool has(int pixel) const { return pixel / kTileColumns < rows && pixel % kTileColumns < columns; }
  __device__ S* at(int pixel, int channel) const {
    return first + pixel / kTileColumns * row_stride + pixel % kTileColumns * column_stride + channel * channel_stride;
  }
};

}  // namespace roi_ops::cuda
