// The weights of an upright bin on a warp's tile.
#pragma once

#include "regions/cuda/backward/gather/schedule.h"
#include "regions/cuda/backward/tile.cuh"

namespace roi_ops::cuda {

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

// One lane's bin. A lane that has none gets a copy of another's, with `exists` false.
template <class T>
struct TileBin {
  const Pooling& pooling;
  const Tile& tile;
  Box<T> box;
  int i;
  int j;
  bool exists;

  // Whether a call may have planes or offsets. A kernel that knows better saves the registers of its tile's section.
  static constexpr bool kHasSections = false;

  __device__ static PerAxis<Range> bins_near(const Pooling& pooling, const Tile& tile, const Box<T>& box,
                                             int /*part*/) {
    return upright_bins_reaching(pooling, box, tile.section.bins, tile.pixels);
  }
  // How many rows and columns of those are tried, and the n-th of the rows, for the box in lane `owner`.
  __device__ static PerAxis<int> counts(const Pooling& /*pooling*/, PerAxis<Range> near) {
    return {near.y.size(), near.x.size()};
  }
  __device__ static int nth_row(const Pooling& /*pooling*/, Range /*own_rows*/, int /*owner*/, int first, int n) {
    return first + n;
  }

  __device__ int64_t offset() const { return pooling.pooled.offset(box.row, 0, i, j); }
  __device__ int64_t argmax_offset() const { return pooling.argmax.offset(box.row, 0, i, j); }
  __device__ TileAxis<T> tile_axis(Dim dim) const {
    return {pooling.sampling, along(dim, tile.pixels), along(dim, tile.map_size)};
  }
};

// A bin of upright samples, which with Sections may be deformable or position-sensitive.
template <class T, bool Sections>
struct SampledTileBin : TileBin<T> {
  using Weights = TileWeights<T>;
  using TileBin<T>::tile_axis;
  static constexpr bool kHasSections = Sections;

  __device__ static PerAxis<Range> bins_near(const Pooling& pooling, const Tile& tile, const Box<T>& box, int part) {
    return Sections && ROI_OPS_RARELY(part != kWholeBox)
               ? part_bins_reaching(pooling, box, part, tile.section, tile.pixels)
               : TileBin<T>::bins_near(pooling, tile, box, part);
  }

  __device__ Samples<T> samples(Dim dim) const {
    __builtin_assume(Sections || this->pooling.sampling.kind == BinKind::Upright);
    return bin_samples<false>(this->pooling, this->box, this->tile.section.offset_class, this->i, this->j, dim);
  }

  // Returns whether the bin exists and lands on the tile.
  __device__ __forceinline__ bool average_weights(Weights& weights) const {
    const bool on_rows = tile_axis(Dim::Y).mean_weights(samples(Dim::Y), weights.rows);
    const bool on_columns = tile_axis(Dim::X).mean_weights(samples(Dim::X), weights.columns);
    return this->exists && on_rows && on_columns;
  }

  // Calls add(channel, weights) for each of the first `count` channels whose argmax sample lands on the tile.
  template <int Channels, class Add>
  __device__ __forceinline__ void for_each_argmax(const Pack<int, Channels>& argmax, int count, const Add& add) const {
    const Samples<T> y = samples(Dim::Y);
    const Samples<T> x = samples(Dim::X);
    if (x.total == 0) {
      return;
    }
#pragma unroll
    for (int c = 0; c < Channels && (c == 0 || c < count); ++c) {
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

template <class T>
using AverageTileBin = SampledTileBin<T, true>;
template <class T>
using MaxTileBin = SampledTileBin<T, false>;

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
