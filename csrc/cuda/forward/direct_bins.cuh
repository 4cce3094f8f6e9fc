// The bins of the forward engine that need no table of taps: each thread finds its pixels from the box.
#pragma once

#include "cuda/forward/table_bins.cuh"
#include "geometry/pixel_bins.h"
#include "geometry/rotated.h"

namespace roi_ops::cuda {

// In shared memory. Bins with a table need only the map and the image.
template <class T>
struct BlockBox {
  Box<T> box;
  RotatedBox<T> rotated;
};

template <class ReaderType>
struct PixelMaxBin : RunningMax<Compute<typename ReaderType::Stored>, ReaderType::kChannels> {
  using Reader = ReaderType;
  using T = Compute<typename Reader::Stored>;
  static constexpr bool kTabulated = false;
  static constexpr int kColumnsAtOnce = 3;

  __device__ static void prepare(const Pooling& /*pooling*/, BlockBox<T>& /*source*/) {}

  __device__ void pool(const Reader& reader, const Pooling& pooling, const BlockBox<T>& source, int i, int j) {
    const Map& map = pooling.maps[0];
    const Range y = rounded_bin(pooling.sampling, source.box.axes.y, i, map.size.y);
    const Range x = rounded_bin(pooling.sampling, source.box.axes.x, j, map.size.x);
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

  __device__ static void prepare(const Pooling& pooling, BlockBox<T>& source) {
    source.rotated = rotated_box(pooling, source.box);
  }

  __device__ void pool(const Reader& reader, const Pooling& pooling, const BlockBox<T>& source, int i, int j) {
    const Strided& map = pooling.maps[0].pixels;
    const RotatedBin<T> bin(pooling, source.rotated, i, j);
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
