// Pooling a bin tap by tap, with no table.
#pragma once

#include "regions/cuda/forward/patch.cuh"

namespace roi_ops::cuda {

// read(row, column) gives a Pack of the pixel's channels.
template <int Channels, class T, class Axes, class Read>
__device__ __forceinline__ void average_of(const Axes& axes, const Read& read, T (&sums)[Channels]) {
  set_to_zero(sums);
  BlockTotals<Channels> totals;
  BlockedSums<T, Channels> blocks(totals);
  axes.y.for_each([&](const auto& rows) {
    axes.x.for_each([&](const auto& columns) {
#pragma unroll
      for (const Tap<T> row : rows) {
#pragma unroll
        for (const Tap<T> column : columns) {
          const auto pixel = read(row.pixel, column.pixel);
#pragma unroll
          for (int c = 0; c < Channels; ++c) {
            sums[c] = fma(row.weight * column.weight, pixel[c], sums[c]);
          }
        }
      }
      blocks.count(sums, sizeof(rows) / sizeof(Tap<T>) * (sizeof(columns) / sizeof(Tap<T>)));
    });
  });
  blocks.finish(sums);
#pragma unroll
  for (T& sum : sums) {
    sum *= axes.y.scale() * axes.x.scale();
  }
}

template <class Bin, class T, class Read>
__device__ __forceinline__ void find_maximum(const PerAxis<SampledAxis<T>>& axes, const Read& read, Bin& best) {
  const Samples<T>& y = axes.y.samples;
  const Samples<T>& x = axes.x.samples;
  const PerAxis<TapList<T>> lists = {{0, y.scale, y.on_map, y.total}, {0, x.scale, x.on_map, x.total}};
  best.open(lists.y, lists.x);
  int row = y.on_map.begin;
  axes.y.for_each([&](const Tap<T>* rows) {
    int number = sample_number(row++, x.on_map.begin, x.total);
    axes.x.for_each([&](const Tap<T>* columns) {
      const T value = interpolate(
          rows, columns, [&](int corner) { return read(rows[corner / 2].pixel, columns[corner % 2].pixel)[0]; });
      best.argmax_given ? best.template update<true>(0, value, number) : best.template update<false>(0, value, number);
      ++number;
    });
  });
  best.close(lists.y, lists.x);
}

// For bins with more taps than a table holds, and images too large for its offsets: an element a thread.
template <class S, bool Upright, bool Max, class T = Compute<S>>
__device__ __noinline__ void pool_without_table(const Pooling& pooling, Patch patch) {
  const Box<T> box = decode_box<T>(pooling, patch.row);
  const int bins = patch.bins.y.size() * patch.bins.x.size();
  for (int index = threadIdx.x; index < bins * patch.channels.size(); index += blockDim.x) {
    const int channel = patch.channels.begin + index % patch.channels.size();
    const int i = patch.bins.y.begin + index / patch.channels.size() / patch.bins.x.size();
    const int j = patch.bins.x.begin + index / patch.channels.size() % patch.bins.x.size();
    const int64_t plane = int64_t{channel} * pooling.planes() + plane_of_bin(pooling.sampling, i, j);
    const Strided& map = pooling.maps[box.map].pixels;
    const auto read = [&](int y, int x) { return load_pack<1>(map.at<const S>(box.image, plane, y, x)); };
    if (!Max) {
      T average[1];
      with_axes<Upright>(pooling, box, patch.offset_class, i, j,
                         [&](const auto& axes) { average_of(axes, read, average); });
      *pooling.pooled.at<Pooled<S>>(patch.row, channel, i, j) = static_cast<Pooled<S>>(average[0]);
      continue;
    }
    MaxBin<StridedReader<S, 1>> best;
    if (pooling.sampling.reduction == Reduction::GivenArgmax) {
      best.load_argmax(pooling.argmax.at<const int>(patch.row, channel, i, j), 0, 1);
    }
    find_maximum(sampled_axes(pooling, box, patch.offset_class, i, j), read, best);
    *pooling.pooled.at<Pooled<S>>(patch.row, channel, i, j) = static_cast<Pooled<S>>(best.values[0]);
    if (pooling.writes_argmax()) {
      *pooling.argmax.at<int>(patch.row, channel, i, j) = best.argmax[0];
    }
  }
}

}  // namespace roi_ops::cuda
