// The contributions of each reduction, for WideAccumulator, and how a lane adds them to its sums. Those are
// [pixel][channel], for the lane's own channels.
#pragma once

#include "regions/cuda/backward/gather/contribution_list.cuh"

namespace roi_ops::cuda {

// The `quads` of a batch of contributions in one word, the first in the lowest bits. The word comes from a warp vote,
// so the compiler knows that all lanes branch on it alike, and no branch has to wait for a load.
template <int Batch, class Contribution>
__device__ __forceinline__ unsigned quads_of_batch(const Contribution* contributions, int count) {
  static_assert(Batch * kTileQuads <= kWarp);
  const int index = lane_id() / kTileQuads;
  return __ballot_sync(kAllLanes, index < count && (contributions[index].quads >> lane_id() % kTileQuads & 1) != 0);
}

// Calls body(pixel) for the groups of four pixels whose bits are set.
template <class Body>
__device__ __forceinline__ void for_each_quad(unsigned quads, const Body& body) {
#pragma unroll
  for (int quad = 0; quad < kTileQuads; ++quad) {
    if ((quads >> quad & 1) != 0) {
      asm volatile("");  // keeps the branch, where predicated instructions would save nothing
#pragma unroll
      for (int pixel = 4 * quad; pixel < 4 * quad + 4; ++pixel) {
        body(pixel);
      }
    }
  }
}

template <class S>
struct ContributionsBase {
  using Gradient = S;
  using T = Compute<S>;
  static constexpr int kLaneChannels = 16 / sizeof(T);
  static constexpr int kValues = kTilePixels * kLaneChannels;
  static constexpr bool kSharesOffset = false;
};

template <class S>
struct AverageContributions : ContributionsBase<S> {
  using T = Compute<S>;
  using ContributionsBase<S>::kLaneChannels;
  using ContributionsBase<S>::kValues;
  static constexpr bool kMax = false;
  static constexpr int kCapacity = 64;  // contributions that are kept for the next slice
  static constexpr int kBatch = 6;
  static constexpr int kStages = 2;  // batches in shared memory

  using Contribution = AverageContribution<T>;
  struct Incoming {
    Pack<S, kLaneChannels> gradient[kWarp];
  };

  __device__ static void add(const Contribution* contributions, const Incoming* incoming, int count,
                             T (&sums)[kValues]) {
#pragma unroll 1
    for (unsigned quads = quads_of_batch<kBatch>(contributions, count); quads != 0;
         quads >>= kTileQuads, ++contributions, ++incoming) {
      const Contribution contribution = *contributions;
      const Pack<S, kLaneChannels> gradient = incoming->gradient[lane_id()];
      for_each_quad(quads, [&](int pixel) {
#pragma unroll
        for (int c = 0; c < kLaneChannels; ++c) {
          sums[pixel * kLaneChannels + c] =
              fma(contribution.weights[pixel], gradient[c], sums[pixel * kLaneChannels + c]);
        }
      });
    }
  }
};

template <class S>
struct ArgmaxIncoming {
  Pack<S, ContributionsBase<S>::kLaneChannels> gradient[kWarp];
  Pack<int, ContributionsBase<S>::kLaneChannels> argmax[kWarp];
};

// For RoIAlign in max mode. A contribution holds the weights of up to 4 × 4 of a bin's samples, and each channel looks
// up those of its argmax.
template <class S>
struct MaxContributions : ContributionsBase<S> {
  using T = Compute<S>;
  using ContributionsBase<S>::kLaneChannels;
  using ContributionsBase<S>::kValues;
  static constexpr bool kMax = true;
  static constexpr int kCapacity = 32;
  static constexpr int kBatch = 3;
  static constexpr int kStages = 2;
  static constexpr int kSide = 4;
  static constexpr bool kSharesOffset =
      true;  // the argmax lies as the gradient does; there is no register for a second offset

  struct alignas(16) Contribution {
    Pack<T, kTileColumns> columns[kSide];
    Pack<T, kTileRows> rows[kSide];
    int64_t offset;
    unsigned first_number;
    unsigned samples_a_row;
    unsigned height;
    unsigned width;
    char bank_padding[16];

    template <class Bin, class Emit>
    __device__ static void make(const Bin& bin, const Emit& emit) {
      const Samples<T> y = bin.samples(Dim::Y);
      const Samples<T> x = bin.samples(Dim::X);
      const PerAxis<Range> near = {bin.tile_axis(Dim::Y).near(y), bin.tile_axis(Dim::X).near(x)};
      PerAxis<int> first = {near.y.begin, near.x.begin};
      bool exists = bin.exists && !near.y.empty() && !near.x.empty();
      while (__any_sync(kAllLanes, exists)) {
        emit(exists, [&](Contribution& contribution) {
          const auto tabulate = [&](const Samples<T>& all, Dim dim, auto* table) {
            const int count = lesser(kSide, along(dim, near).end - along(dim, first));
#pragma unroll 1
            for (int k = 0; k < count; ++k) {
              std::remove_reference_t<decltype(*table)> weights;
              bin.tile_axis(dim).axis_weights(all, {along(dim, first) + k, along(dim, first) + k + 1}, T(1),
                                              weights.values);
              table[k] = weights;
            }
            return count;
          };
          contribution.height = tabulate(y, Dim::Y, contribution.rows);
          contribution.width = tabulate(x, Dim::X, contribution.columns);
          contribution.offset = bin.offset();
          contribution.first_number = sample_number(first.y, first.x, x.total);
          contribution.samples_a_row = x.total;
        });
        first = first.x + kSide < near.x.end ? PerAxis<int>{first.y, first.x + kSide}
                                             : PerAxis<int>{first.y + kSide, near.x.begin};
        exists = exists && first.y < near.y.end;
      }
    }
  };
  using Incoming = ArgmaxIncoming<S>;

  __device__ static void add(const Contribution* contributions, const Incoming* incoming, int count,
                             T (&sums)[kValues]) {
#pragma unroll 1
    for (int index = 0; index < count; ++index) {
      const Contribution& contribution = contributions[index];
      const Pack<S, kLaneChannels> gradient = incoming[index].gradient[lane_id()];
      const Pack<int, kLaneChannels> argmax = incoming[index].argmax[lane_id()];
#pragma unroll
      for (int c = 0; c < kLaneChannels; ++c) {
        // Two steps of long division, since the row is below 4 if it is in the table.
        static_assert(kSide == 4);
        unsigned column = argmax.values[c] - contribution.first_number;
        unsigned row = column >= 2 * contribution.samples_a_row ? 2 : 0;
        column -= row * contribution.samples_a_row;
        if (column >= contribution.samples_a_row) {
          row += 1;
          column -= contribution.samples_a_row;
        }
        const bool won = row < contribution.height && column < contribution.width;
        const T value = won ? widened(gradient.values[c]) : 0;
        const Pack<T, kTileRows> rows = contribution.rows[won ? row : 0];
        const Pack<T, kTileColumns> columns = contribution.columns[won ? column : 0];
#pragma unroll
        for (int pixel = 0; pixel < kTilePixels; ++pixel) {
          T& sum = sums[pixel * kLaneChannels + c];
          sum = fma(rows.values[pixel / kTileColumns] * value, columns.values[pixel % kTileColumns], sum);
        }
      }
    }
  }
};

// For RoIPool, whose argmax is the row-major index of a pixel.
template <class S>
struct PixelContributions : ContributionsBase<S> {
  using T = Compute<S>;
  using ContributionsBase<S>::kLaneChannels;
  using ContributionsBase<S>::kValues;
  static constexpr bool kMax = true;
  static constexpr int kCapacity = 96;
  static constexpr int kBatch = 4;
  static constexpr int kStages = 2;

  struct alignas(16) Contribution {
    int64_t offset;
    int64_t argmax_offset;
    unsigned row_numbers[kTileRows];  // of the first pixel in each row of the tile
    unsigned quads;                   // a bit for each group of four pixels that the bin meets

    template <class Bin, class Emit>
    __device__ static void make(const Bin& bin, const Emit& emit) {
      const PerAxis<Range> pixels = {bin.pixels(Dim::Y), bin.pixels(Dim::X)};
      const PerAxis<int> corner = {bin.tile.pixels.y.begin, bin.tile.pixels.x.begin};
      unsigned quads = 0;
#pragma unroll
      for (int pixel = 0; pixel < kTilePixels; pixel += 4) {
        const int left = corner.x + pixel % kTileColumns;
        quads |= pixels.y.contains(corner.y + pixel / kTileColumns) && !(pixels.x & Range{left, left + 4}).empty()
                     ? 1U << pixel / 4
                     : 0;
      }
      emit(bin.exists && quads != 0, [&](Contribution& contribution) {
        contribution = {bin.offset(), bin.argmax_offset(), {bin.row_number(0), bin.row_number(1)}, quads};
      });
    }
  };
  using Incoming = ArgmaxIncoming<S>;

  __device__ static void add(const Contribution* contributions, const Incoming* incoming, int count,
                             T (&sums)[kValues]) {
#pragma unroll 1
    for (unsigned quads = quads_of_batch<kBatch>(contributions, count); quads != 0;
         quads >>= kTileQuads, ++contributions, ++incoming) {
      const Contribution contribution = *contributions;
      const Pack<S, kLaneChannels> gradient = incoming->gradient[lane_id()];
      const Pack<int, kLaneChannels> argmax = incoming->argmax[lane_id()];
      for_each_quad(quads, [&](int pixel) {
#pragma unroll
        for (int c = 0; c < kLaneChannels; ++c) {
          if (static_cast<unsigned>(argmax.values[c]) ==
              contribution.row_numbers[pixel / kTileColumns] + pixel % kTileColumns) {
            sums[pixel * kLaneChannels + c] += gradient[c];
          }
        }
      });
    }
  }
};

}  // namespace roi_ops::cuda
