// How a thread of the forward kernel pools one bin for a few channels, from a table of taps.
#pragma once

#include "core/blocked_sum.h"
#include "core/dtype.h"
#include "regions/cuda/readers.cuh"
#include "regions/geometry/taps.h"

namespace roi_ops::cuda {

// Averages the bins of one column, from the top down. Each row of the map is summed along the column's taps once, and
// the last two are kept, since the next bin often starts on them.
template <class ReaderType>
struct AverageBin {
  using Reader = ReaderType;
  using T = Compute<typename Reader::Stored>;
  static constexpr int kChannels = Reader::kChannels;
  static constexpr bool kHasArgmax = false;
  static constexpr bool kTabulated = true;
  static constexpr int kTapsAtOnce = 4;

  struct Row {
    int pixel = -1;
    T sums[kChannels];
  };

  T values[kChannels];
  Row kept[2];

  __device__ void forget_rows() { kept[0].pixel = kept[1].pixel = -1; }

  __device__ void pool(const Reader& reader, const Taps<T>& y, const Taps<T>& x) {
    set_to_zero(values);
    ROI_OPS_RARELY(y.count + x.count > kBlockTerms) ? add_in_blocks(reader, y, x) : add_by_rows(reader, y, x);
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      values[k] *= y.scale * x.scale;
    }
  }

 private:
  __device__ __forceinline__ void add_by_rows(const Reader& reader, const Taps<T>& y, const Taps<T>& x) {
    int u = 0;
#pragma unroll
    for (const Row& row : kept) {
      if (u < y.count && y.taps[u].pixel == row.pixel) {
        add(row, y.taps[u++].weight);
      }
    }
#pragma unroll 1
    for (; u + 1 < y.count; u += 2) {
      add_new_rows<2>(reader, y.taps + u, x);
    }
    if (u < y.count) {
      kept[0] = kept[1];
      add_new_rows<1>(reader, y.taps + u, x);
    }
  }

  // For a bin whose sums along a row and down the rows would together be too long for float32.
  __device__ __forceinline__ void add_in_blocks(const Reader& reader, const Taps<T>& y, const Taps<T>& x) {
    constexpr int kAtOnce = 2 * kTapsAtOnce;
    BlockTotals<kChannels> totals;
    BlockedSums<T, kChannels> blocks(totals);
#pragma unroll 1
    for (int u = 0; u < y.count; ++u) {
      const Tap<T> row = y.taps[u];
#pragma unroll 1
      for (int first = 0; first < x.count; first += kAtOnce) {
        decltype(reader.read(0)) pixels[kAtOnce];
#pragma unroll
        for (int v = 0; v < kAtOnce; ++v) {
          pixels[v] = reader.read(row.pixel + x.taps[lesser(first + v, x.count - 1)].pixel);
        }
#pragma unroll
        for (int v = 0; v < kAtOnce; ++v) {
          if (first + v < x.count) {
            const T weight = row.weight * x.taps[first + v].weight;
#pragma unroll
            for (int k = 0; k < kChannels; ++k) {
              values[k] = fma(weight, pixels[v][k], values[k]);
            }
          }
        }
        blocks.count(values, kAtOnce);
      }
    }
    blocks.finish(values);
    kept[0] = kept[1] = {-1, {}};  // so that their registers are free during the loop
  }

  __device__ void add(const Row& row, T weight) {
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      values[k] = fma(weight, row.sums[k], values[k]);
    }
  }

  template <int Count>
  __device__ __forceinline__ void add_new_rows(const Reader& reader, const Tap<T>* y, const Taps<T>& x) {
    Row* rows = kept + (2 - Count);
#pragma unroll
    for (int r = 0; r < Count; ++r) {
      rows[r] = {y[r].pixel, {}};
    }
#pragma unroll 1
    for (int first = 0; first < x.count; first += kTapsAtOnce) {
      decltype(reader.read(0)) pixels[kTapsAtOnce][Count] = {};
      T weights[kTapsAtOnce] = {};
#pragma unroll
      for (int v = 0; v < kTapsAtOnce; ++v) {
        if (v == 0 || first + v < x.count) {
          const Tap<T> column = x.taps[first + v];
          weights[v] = column.weight;
#pragma unroll
          for (int r = 0; r < Count; ++r) {
            pixels[v][r] = reader.read(rows[r].pixel + column.pixel);
          }
        }
      }
#pragma unroll
      for (int v = 0; v < kTapsAtOnce; ++v) {
#pragma unroll
        for (int k = 0; k < Count * kChannels; ++k) {
          T& sum = rows[k / kChannels].sums[k % kChannels];
          sum = fma(weights[v], pixels[v][k / kChannels][k % kChannels], sum);
        }
      }
    }
#pragma unroll
    for (int r = 0; r < Count; ++r) {
      add(rows[r], y[r].weight);
    }
  }
};

// One sample from its two row taps and two column taps; pixel(corner) gives the corners in row-major order.
template <class T, class Pixel>
__device__ __forceinline__ T interpolate(const Tap<T>* y, const Tap<T>* x, const Pixel& pixel) {
  T value = y[0].weight * x[0].weight * widened(pixel(0));
#pragma unroll
  for (int corner = 1; corner < 4; ++corner) {
    value = fma(y[corner / 2].weight * x[corner % 2].weight, widened(pixel(corner)), value);
  }
  return value;
}

// The running maximum and argmax of each channel. If the argmax is given, its value is picked instead.
template <class T, int Channels>
struct RunningMax {
  static constexpr int kChannels = Channels;
  static constexpr bool kHasArgmax = true;

  T values[kChannels];
  int argmax[kChannels];
  bool argmax_given = false;

  __device__ void load_argmax(const int* given, int64_t step, int channels) {
    argmax_given = true;
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      argmax[k] = given[lesser(k, channels - 1) * step];
    }
  }

  // Candidates come in order, so the first wins a tie. The first NaN beats everything.
  template <bool Given>
  __device__ void update(int k, T value, int number) {
    if (Given ? number == argmax[k] : !(value <= values[k]) && !isnan(values[k])) {
      values[k] = value;
      argmax[k] = number;
    }
  }
};

template <class ReaderType>
struct MaxBin : RunningMax<Compute<typename ReaderType::Stored>, ReaderType::kChannels> {
  using Reader = ReaderType;
  using T = Compute<typename Reader::Stored>;
  using Base = RunningMax<T, Reader::kChannels>;
  using Base::argmax;
  using Base::argmax_given;
  using Base::kChannels;
  using Base::values;
  static constexpr bool kTabulated = true;

  __device__ void open(const TapList<T>& y, const TapList<T>& x) {
#pragma unroll
    for (int k = 0; k < kChannels; ++k) {
      values[k] = argmax_given ? y.scale * x.scale * 0 : T(-INFINITY);
      argmax[k] = argmax_given ? argmax[k] : sample_number(y.on_map.begin, x.on_map.begin, x.total);
    }
  }

  // Samples off the map count as zeros, and can be the maximum too.
  __device__ void close(const TapList<T>& y, const TapList<T>& x) {
    if (ROI_OPS_RARELY(y.on_map.size() * x.on_map.size() != y.total * x.total || y.total * x.total == 0) &&
        !argmax_given) {
      const MaxCandidate<T> outside = initial_max(y, x);
#pragma unroll
      for (int k = 0; k < kChannels; ++k) {
        if (outside.number < 0 || values[k] < 0 || (values[k] == 0 && outside.number < argmax[k])) {
          values[k] = outside.value;
          argmax[k] = outside.number;
        }
      }
    }
  }

  __device__ void pool(const Reader& reader, const Taps<T>& y, const Taps<T>& x) {
    open(y, x);
    ROI_OPS_RARELY(argmax_given) ? scan<true>(reader, y, x) : scan<false>(reader, y, x);
    close(y, x);
  }

 private:
  template <bool Given>
  __device__ __forceinline__ void scan(const Reader& reader, const Taps<T>& y, const Taps<T>& x) {
    constexpr int kSamplesAtOnce = Given ? 1 : 2;
#pragma unroll 1
    for (int u = 0; u < y.count; u += 2) {
      const Tap<T> rows[] = {y.taps[u], y.taps[u + 1]};
#pragma unroll kSamplesAtOnce
      for (int v = 0; v < x.count; v += 2) {
        const Tap<T> columns[] = {x.taps[v], x.taps[v + 1]};
        decltype(reader.read(0)) pixels[4];
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          pixels[corner] = reader.read(rows[corner / 2].pixel + columns[corner % 2].pixel);
        }
        const int number = sample_number(y.on_map.begin + u / 2, x.on_map.begin + v / 2, x.total);
#pragma unroll
        for (int k = 0; k < kChannels; ++k) {
          this->template update<Given>(k, interpolate(rows, columns, [&](int corner) { return pixels[corner][k]; }),
                                       number);
        }
      }
    }
  }
};

}  // namespace roi_ops::cuda
