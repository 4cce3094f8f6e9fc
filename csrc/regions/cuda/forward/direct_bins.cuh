// The bins of the forward engine that have no lists of taps along each axis: RoIPool's maximum, and rotated bins.
#pragma once

#include "regions/cuda/forward/table_bins.cuh"
#include "regions/geometry/pixel_bins.h"
#include "regions/geometry/rotated.h"

namespace roi_ops::cuda {

// The four pixels of a rotated box's sample, as offsets into an image.
template <class T>
struct SampleTaps {
  Pack<int, 4> offsets;  // the first is negative for a sample off the map
  Pack<T, 4> weights;
};

template <class T>
struct SampleTable {
  SampleTaps<T>* taps;  // [bin of the patch][sample]
  int samples;          // of a bin; 0 if they do not fit
};

// In shared memory. Bins with lists of taps need only the map and the image.
template <class T>
struct BlockBox {
  Box<T> box;
  RotatedBox<T> rotated;
  SampleTable<T> table;
  T scale;  // of every bin in the table
};

struct BinIndex {
  int i;
  int j;
  int in_patch;
};

template <class ReaderType>
struct PixelMaxBin : RunningMax<Compute<typename ReaderType::Stored>, ReaderType::kChannels> {
  using Reader = ReaderType;
  using T = Compute<typename Reader::Stored>;
  static constexpr bool kTabulated = false;
  static constexpr int kColumnsAtOnce = 3;

  __device__ static void prepare(const Pooling& pooling, int row, PerAxis<Range> /*bins*/, SampleTable<T> /*room*/,
                                 BlockBox<T>& source) {
    if (threadIdx.x == 0) {
      source.box = decode_box<T>(pooling, row);
    }
  }

  __device__ void pool(const Reader& reader, const Pooling& pooling, const BlockBox<T>& source, BinIndex index) {
    const Map& map = pooling.maps[0];
    const Range y = rounded_bin(pooling.sampling, source.box.axes.y, index.i, map.size.y);
    const Range x = rounded_bin(pooling.sampling, source.box.axes.x, index.j, map.size.x);
    const bool blank = !source.box.pooled() || y.empty() || x.empty();
#pragma unroll
    for (int k = 0; k < Reader::kChannels; ++k) {
      this->values[k] = blank || this->argmax_given ? source.box.blank() : T(-INFINITY);
      this->argmax[k] = this->argmax_given ? this->argmax[k] : blank ? -1 : sample_number(y.begin, x.begin, map.size.x);
    }
    if (!blank) {
      ROI_OPS_RARELY(this->argmax_given) ? scan<true>(reader, map, y, x) : scan<false>(reader, map, y, x);
    }
  }

 private:
  // Goes through the pixels in row-major order. Rows that are narrow enough are read two at a time.
  template <bool Given>
  __device__ __forceinline__ void scan(const Reader& reader, const Map& map, Range y, Range x) {
    const bool narrow = x.size() <= kColumnsAtOnce;
    int64_t offset = map.pixels.offset(0, 0, y.begin, x.begin);
    const int64_t second_half = narrow ? map.pixels.row : kColumnsAtOnce * map.pixels.column;
#pragma unroll 1
    for (int row = y.begin; row < y.end;
         row += narrow ? 2 : 1, offset += narrow ? 2 * map.pixels.row : map.pixels.row) {
#pragma unroll 1
      for (int done = 0; done < x.size(); done += 2 * kColumnsAtOnce) {
        const int counts[] = {x.size() - done, !narrow           ? x.size() - done - kColumnsAtOnce
                                               : row + 1 < y.end ? x.size()
                                                                 : 0};
        const int first_number = sample_number(row, x.begin + done, map.size.x);
        decltype(reader.read(0)) pixels[2][kColumnsAtOnce];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          int64_t place = offset + done * map.pixels.column + half * second_half;
#pragma unroll
          for (int v = 0; v < kColumnsAtOnce; ++v, place += map.pixels.column) {
            if (half + v == 0 || v < counts[half]) {
              pixels[half][v] = reader.read(place);
            }
          }
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
#pragma unroll
          for (int v = 0; v < kColumnsAtOnce && (half + v == 0 || v < counts[half]); ++v) {
#pragma unroll
            for (int k = 0; k < Reader::kChannels; ++k) {
              this->template update<Given>(k, pixels[half][v][k],
                                           first_number + half * (narrow ? map.size.x : kColumnsAtOnce) + v);
            }
          }
        }
      }
    }
  }
};

template <class ReaderType>
struct RotatedAverageBin {
  using Reader = ReaderType;
  using T = Compute<typename Reader::Stored>;
  static constexpr int kChannels = Reader::kChannels;
  static constexpr bool kHasArgmax = false;
  static constexpr bool kTabulated = false;

  T values[kChannels];

  // The threads share out the samples of the patch, which each vector of channels would otherwise place anew.
  __device__ static void prepare(const Pooling& pooling, int row, PerAxis<Range> bins, SampleTable<T> room,
                                 BlockBox<T>& source) {
    const Box<T> box = decode_box<T>(pooling, row);
    const RotatedBox<T> rotated = rotated_box(pooling, box);
    const PerAxis<T> grid = {rotated.axes.y.samples, rotated.axes.x.samples};
    const bool fits = grid.y > 0 && grid.x > 0 && grid.y * grid.x <= static_cast<T>(room.samples);
    const unsigned samples = fits ? static_cast<unsigned>(grid.y * grid.x) : 0;
    if (threadIdx.x == 0) {
      source.box = box;
      source.rotated = rotated;
      source.table = {room.taps, static_cast<int>(samples)};
    }
    const Strided& map = pooling.maps[box.map].pixels;
    const unsigned columns = bins.x.size();
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < bins.y.size() * columns * samples; index += blockDim.x) {
      const unsigned own = index / samples;
      const auto sample = static_cast<int>(index - own * samples);
      const RotatedBin<T> bin(pooling, rotated, bins.y.begin + own / columns, bins.x.begin + own % columns);
      const int sample_row = sample / static_cast<int>(grid.x);
      const Stride only = {sample - sample_row * static_cast<int>(grid.x), kMaxCount};
      SampleTaps<T> taps = {{{-1}}};
      if (bin.samples().y.on_map.contains(sample_row)) {
        bin.for_each_in_row(sample_row, only, [&](PerAxis<T> position, int /*column*/) {
          bin.with_taps(position, [&](const Tap<T>* y, const Tap<T>* x) {
#pragma unroll
            for (int corner = 0; corner < 4; ++corner) {
              taps.offsets.values[corner] =
                  y[corner / 2].pixel * static_cast<int>(map.row) + x[corner % 2].pixel * static_cast<int>(map.column);
              taps.weights.values[corner] = y[corner / 2].weight * x[corner % 2].weight;
            }
          });
        });
      }
      room.taps[index] = taps;
      if (index == 0) {
        source.scale = bin.scale();
      }
    }
  }

  __device__ void pool(const Reader& reader, const Pooling& pooling, const BlockBox<T>& source, BinIndex index) {
    source.table.samples > 0 ? from_table(reader, source, index.in_patch) : directly(reader, pooling, source, index);
  }

 private:
  __device__ __forceinline__ void from_table(const Reader& reader, const BlockBox<T>& source, int bin) {
    constexpr int kAtOnce = 2;
    const int samples = source.table.samples;
    const SampleTaps<T>* taps = source.table.taps + bin * samples;
    __builtin_assume(__isShared(taps));
    set_to_zero(values);
#pragma unroll 1
    for (int first = 0; first < samples; first += kAtOnce) {
      decltype(reader.read(0)) pixels[kAtOnce][4];
      bool on_map[kAtOnce];
#pragma unroll
      for (int s = 0; s < kAtOnce; ++s) {
        const Pack<int, 4> offsets = taps[lesser(first + s, samples - 1)].offsets;
        on_map[s] = first + s < samples && offsets.values[0] >= 0;
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          if (on_map[s]) {
            pixels[s][corner] = reader.read(offsets.values[corner]);
          }
        }
      }
#pragma unroll
      for (int s = 0; s < kAtOnce; ++s) {
        if (on_map[s]) {
          const Pack<T, 4> weights = taps[first + s].weights;
#pragma unroll
          for (int k = 0; k < kChannels; ++k) {
            T value = weights[0] * pixels[s][0][k];
#pragma unroll
            for (int corner = 1; corner < 4; ++corner) {
              value = fma(weights[corner], pixels[s][corner][k], value);
            }
            values[k] += value;
          }
        }
      }
    }
#pragma unroll
    for (T& value : values) {
      value *= source.scale;
    }
  }

  __device__ __forceinline__ void directly(const Reader& reader, const Pooling& pooling, const BlockBox<T>& source,
                                           BinIndex index) {
    const Strided& map = pooling.maps[source.box.map].pixels;
    const RotatedBin<T> bin(pooling, source.rotated, index.i, index.j);
    set_to_zero(values);
    BlockTotals<kChannels> totals;
    BlockedSums<T, kChannels> blocks(totals);
    bin.for_each_sample_taps([&](const Tap<T>* rows, const Tap<T>* columns) {
      decltype(reader.read(0)) pixels[4];
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        pixels[corner] = reader.read(rows[corner / 2].pixel * map.row + columns[corner % 2].pixel * map.column);
      }
#pragma unroll
      for (int k = 0; k < kChannels; ++k) {
        values[k] += interpolate(rows, columns, [&](int corner) { return pixels[corner][k]; });
      }
      blocks.count(values);
    });
    blocks.finish(values);
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      values[k] *= bin.scale();
    }
  }
};

}  // namespace roi_ops::cuda
