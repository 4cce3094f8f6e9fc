// The weights on a tile of the bins that are not plain.
#pragma once

#include "common/blocked_sum.h"
#include "cuda/backward/upright_bins.cuh"
#include "geometry/pixel_bins.h"

namespace roi_ops::cuda {

template <class T>
struct PixelWeights {
  T values[kTilePixels];

  __device__ T operator[](int pixel) const { return values[pixel]; }
  __device__ T added(int pixel, T gradient, T sum) const { return fma(values[pixel], gradient, sum); }
};

// An average over a run of pixels.
template <class T>
struct RunBin : TileBin<T> {
  using Weights = TileWeights<T>;

  // Returns whether the bin exists and lands on the tile.
  __device__ __forceinline__ bool weigh_average(Weights& weights) const {
    const bool on_rows = weigh(Dim::Y, this->i, weights.rows);
    return weigh(Dim::X, this->j, weights.columns) && on_rows && this->exists;
  }

 private:
  template <int Pixels>
  __device__ __forceinline__ bool weigh(Dim dim, int bin, T (&weights)[Pixels]) const {
    const Range own = along(dim, this->tile.pixels);
    return with_run(this->pooling, this->box, bin, dim, [&](const auto& run) {
#pragma unroll
      for (int k = 0; k < Pixels; ++k) {
        weights[k] = run.pixels.contains(own.begin + k) ? run.weight(own.begin + k) * run.scale : 0;
      }
      return !(run.pixels & own).empty();
    });
  }
};

// An average over the samples of a turned or solid box.
template <class T>
struct GeneralBin : TileBin<T> {
  using Weights = PixelWeights<T>;
  using TileBin<T>::pooling;
  using TileBin<T>::tile;
  using TileBin<T>::box;
  using TileBin<T>::stretch;

  __device__ static PerAxis<Range> bins_near(const Pooling& pooling, const Tile& tile, const Box<T>& box) {
    return bins_reaching(pooling, box, tile.section.bins, tile.pixels);
  }

  // Returns whether the bin exists and lands on the tile.
  __device__ __forceinline__ bool weigh_average(Weights& weights) const {
    if (pooling.sampling.form == BoxForm::Turned) {
      return weigh_turned(weights) && this->exists;
    }
    TileWeights<T> factors;
    const bool lands = weigh_solid(factors);
#pragma unroll
    for (int pixel = 0; pixel < kTilePixels; ++pixel) {
      weights.values[pixel] = factors[pixel];
    }
    return lands && this->exists;
  }

 private:
  __device__ __forceinline__ bool weigh_solid(TileWeights<T>& weights) const {
    const Sampling& sampling = pooling.sampling;
    const SolidSamples<T> samples = solid_samples<false>(pooling, box, this->i, this->j);
    bool on_rows = false;
    // The rows of a tile may lie in different slices.
#pragma unroll
    for (int k = 0; k < kTileRows; ++k) {
      const int z = (tile.pixels.y.begin + k) / sampling.volume.y.size;
      const int y = tile.pixels.y.begin + k - z * sampling.volume.y.size;
      T of_slice[1];
      T of_row[1];
      const bool on_slice = Stretch<T>{sampling, {z, z + 1}, sampling.volume.z.size}.weigh_mean(samples.z, of_slice);
      const bool on_row = Stretch<T>{sampling, {y, y + 1}, sampling.volume.y.size}.weigh_mean(samples.y, of_row);
      weights.rows[k] = of_slice[0] * of_row[0];
      on_rows = on_rows || (on_slice && on_row);
    }
    return stretch(Dim::X).weigh_mean(samples.x, weights.columns) && on_rows;
  }

  __device__ __forceinline__ bool weigh_turned(Weights& weights) const {
    const TurnedBox<T> turned = turned_box(pooling, box);
    const TurnedBin<T> bin(pooling, turned, this->i, this->j,
                           {stretch(Dim::Y).positions(), stretch(Dim::X).positions()});
    bool any = false;
    set_to_zero(weights.values);
    BlockTotals<kTilePixels> totals;
    BlockedSums<T, kTilePixels> blocks(totals);
    bin.for_each_sample([&](PerAxis<T> position) {
      TileWeights<T> sample = {};
      stretch(Dim::Y).add_sample(position.y, T(1), sample.rows);
      stretch(Dim::X).add_sample(position.x, T(1), sample.columns);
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

// The maximum of a run of pixels.
template <class T>
struct PixelBin : TileBin<T> {
  using TileBin<T>::tile;

  // All of the gradient goes to one pixel of the tile.
  struct Weights {
    int winner;

    __device__ T added(int pixel, T gradient, T sum) const { return winner == pixel ? sum + gradient : sum; }
  };

  __device__ Range run(Dim dim) const {
    return rounded_run(this->pooling.sampling, along(dim, this->box.axes), dim == Dim::Y ? this->i : this->j,
                       along(dim, tile.map_size));
  }

  // Columns beyond the map share their numbers with the next row, but are never written.
  __device__ unsigned row_number(int row) const {
    return static_cast<unsigned>(tile.pixels.y.begin + row) * tile.map_size.x + tile.pixels.x.begin;
  }

  // Calls add(channel, weights) for each channel.
  template <int Channels, class Add>
  __device__ __forceinline__ void weigh_winners(const Pack<int, Channels>& winners, const Add& add) const {
    static_assert(kTileRows == 2);
#pragma unroll
    for (int c = 0; c < Channels; ++c) {
      const unsigned upper = winners.values[c] - row_number(0);
      const unsigned lower = winners.values[c] - row_number(1);
      add(c, Weights{static_cast<int>(lower < kTileColumns   ? kTileColumns + lower
                                      : upper < kTileColumns ? upper
                                                             : kTilePixels)});
    }
  }
};

}  // namespace roi_ops::cuda
