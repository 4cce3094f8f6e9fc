// The weights on a tile of pixel bins, and of the bins of rotated and 3-D boxes.
#pragma once

#include "core/blocked_sum.h"
#include "regions/cuda/backward/gather/upright_bins.cuh"
#include "regions/geometry/pixel_bins.h"

namespace roi_ops::cuda {

template <class T>
struct PixelWeights {
  T values[kTilePixels];

  __device__ T operator[](int pixel) const { return values[pixel]; }
  __device__ T added(int pixel, T gradient, T sum) const { return fma(values[pixel], gradient, sum); }
};

// An average over whole pixels.
template <class T>
struct PixelAverageTileBin : TileBin<T> {
  using Weights = TileWeights<T>;
  static constexpr bool kHasSections = true;

  // Returns whether the bin exists and lands on the tile.
  __device__ __forceinline__ bool average_weights(Weights& weights) const {
    const bool on_rows =
        this->tile_axis(Dim::Y).pixel_bin_weights(this->pooling, this->box, this->i, Dim::Y, weights.rows);
    return this->tile_axis(Dim::X).pixel_bin_weights(this->pooling, this->box, this->j, Dim::X, weights.columns) &&
           on_rows && this->exists;
  }
};

// An average over the samples of a rotated or 3-D box.
template <class T>
struct RotatedOr3dTileBin : TileBin<T> {
  using Weights = PixelWeights<T>;
  using TileBin<T>::pooling;
  using TileBin<T>::tile;
  using TileBin<T>::box;
  using TileBin<T>::tile_axis;

  __device__ static PerAxis<Range> bins_near(const Pooling& pooling, const Tile& tile, const Box<T>& box,
                                             int /*part*/) {
    return bins_reaching(pooling, box, tile.section.bins, tile.pixels);
  }

  // The rows of bins of a volume are numbered slice after slice. In each slice, only the rows from that of the range's
  // first bin to that of its last can touch the tile, so the others are skipped.
  __device__ static PerAxis<int> counts(const Pooling& pooling, PerAxis<Range> near) {
    const int height = slice_height(pooling);
    const int slices = (near.y.end - 1) / height - near.y.begin / height + 1;
    return {slices * (near.y.size() - (slices - 1) * height), near.x.size()};
  }
  __device__ static int nth_row(const Pooling& pooling, Range own_rows, int owner, int first, int n) {
    if (pooling.is(BinKind::Rotated)) {
      return first + n;
    }
    const int height = slice_height(pooling);
    const int in_slice = __shfl_sync(kAllLanes, (own_rows.size() - 1) % height + 1, owner);
    return first + n / in_slice * height + n % in_slice;
  }

  // Returns whether the bin exists and lands on the tile.
  __device__ __forceinline__ bool average_weights(Weights& weights) const {
    if (pooling.is(BinKind::Rotated)) {
      return rotated_weights(weights) && this->exists;
    }
    TileWeights<T> factors;
    const bool lands = weights_3d(factors);
#pragma unroll
    for (int pixel = 0; pixel < kTilePixels; ++pixel) {
      weights.values[pixel] = factors[pixel];
    }
    return lands && this->exists;
  }

 private:
  __device__ static int slice_height(const Pooling& pooling) {
    return pooling.is(BinKind::Rotated) ? kMaxBins : pooling.sampling.volume.y.bins;
  }

  __device__ __forceinline__ bool weights_3d(TileWeights<T>& weights) const {
    const Sampling& sampling = pooling.sampling;
    const Samples3d<T> samples = samples_3d<false>(pooling, box, this->i, this->j);
    bool on_rows = false;
    // The rows of a tile may lie in different slices.
#pragma unroll
    for (int k = 0; k < kTileRows; ++k) {
      const int z = (tile.pixels.y.begin + k) / sampling.volume.y.size;
      const int y = tile.pixels.y.begin + k - z * sampling.volume.y.size;
      T of_slice[1];
      T of_row[1];
      const bool on_slice = TileAxis<T>{sampling, {z, z + 1}, sampling.volume.z.size}.mean_weights(samples.z, of_slice);
      const bool on_row = TileAxis<T>{sampling, {y, y + 1}, sampling.volume.y.size}.mean_weights(samples.y, of_row);
      weights.rows[k] = of_slice[0] * of_row[0];
      on_rows = on_rows || (on_slice && on_row);
    }
    return tile_axis(Dim::X).mean_weights(samples.x, weights.columns) && on_rows;
  }

  __device__ __forceinline__ bool rotated_weights(Weights& weights) const {
    const RotatedBox<T> rotated = rotated_box(pooling, box);
    const RotatedBin<T> bin(pooling, rotated, this->i, this->j,
                            {tile_axis(Dim::Y).positions(), tile_axis(Dim::X).positions()});
    bool any = false;
    set_to_zero(weights.values);
    BlockTotals<kTilePixels> totals;
    BlockedSums<T, kTilePixels> blocks(totals);
    bin.for_each_sample([&](PerAxis<T> position) {
      TileWeights<T> sample = {};
      tile_axis(Dim::Y).add_sample(position.y, T(1), sample.rows);
      tile_axis(Dim::X).add_sample(position.x, T(1), sample.columns);
#pragma unroll
      for (int pixel = 0; pixel < kTilePixels; ++pixel) {
        weights.values[pixel] = sample.added(pixel, bin.scale(), weights.values[pixel]);
      }
      blocks.count(weights.values, kBlockTerms / kSamplesInBlock);
      any = true;
    });
    blocks.finish(weights.values);
    return any;
  }
};

// The maximum of whole pixels.
template <class T>
struct PixelMaxTileBin : TileBin<T> {
  using TileBin<T>::tile;

  // All of the gradient goes to one pixel of the tile.
  struct Weights {
    int winner;

    __device__ T added(int pixel, T gradient, T sum) const { return winner == pixel ? sum + gradient : sum; }
  };

  __device__ Range pixels(Dim dim) const {
    return rounded_bin(this->pooling.sampling, along(dim, this->box.axes), dim == Dim::Y ? this->i : this->j,
                       along(dim, tile.map_size));
  }

  // Columns beyond the map share their numbers with the next row, but are never written.
  __device__ unsigned row_number(int row) const {
    return static_cast<unsigned>(tile.pixels.y.begin + row) * tile.map_size.x + tile.pixels.x.begin;
  }

  // Calls add(channel, weights) for each channel.
  template <int Channels, class Add>
  __device__ __forceinline__ void for_each_argmax(const Pack<int, Channels>& argmax, int /*count*/,
                                                  const Add& add) const {
    static_assert(kTileRows == 2);
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      const unsigned upper = argmax.values[c] - row_number(0);
      const unsigned lower = argmax.values[c] - row_number(1);
      add(c, Weights{static_cast<int>(lower < kTileColumns   ? kTileColumns + lower
                                      : upper < kTileColumns ? upper
                                                             : kTilePixels)});
    }
  }
};

}  // namespace roi_ops::cuda
