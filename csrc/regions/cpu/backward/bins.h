// Scattering the gradient of one bin onto a tile, with vectors across channels.
#pragma once

#include <c10/util/ArrayRef.h>

#include "regions/cpu/backward/short_vector.h"
#include "regions/cpu/backward/tile_accumulator.h"
#include "regions/cpu/box_taps.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Adds `values` times the outer product of two lists of taps to the pixels that the tile holds.
template <int Vectors, class T, bool Counts = true, class V>
ROI_OPS_INLINE void scatter(const V* values, c10::ArrayRef<Tap<T>> y, c10::ArrayRef<Tap<T>> x,
                            const TileAccumulator<T>& tile, int lane) {
  tile.template add<Counts>(lane, y, x, [&](T* pixel, Tap<T> row, Tap<T> column) C10_ALWAYS_INLINE_ATTRIBUTE {
    const V weight(row.weight * column.weight);
    for (int k = 0; k < Vectors; ++k) {
      T* sums = pixel + k * kLanes<T>;
      fmadd(values[k], weight, V::loadu(sums)).store(sums);
    }
  });
}

template <class T>
ROI_OPS_INLINE void scatter_scaled(const T* gradient, T scale, c10::ArrayRef<Tap<T>> y, c10::ArrayRef<Tap<T>> x,
                                   int lanes, const TileAccumulator<T>& tile) {
  for_each_tile_group<T>(lanes, [&](int first, auto vectors, auto zero) C10_ALWAYS_INLINE_ATTRIBUTE {
    using V = decltype(zero);
    V values[vectors];
    for (int k = 0; k < vectors; ++k) {
      values[k] = V::loadu(gradient + first + k * kLanes<T>) * V(scale);
    }
    const bool more_follow = vectors == kMostVectors && first + kMostVectors * kLanes<T> < lanes;
    more_follow ? scatter<vectors, T, false>(values, y, x, tile, first)
                : scatter<vectors, T>(values, y, x, tile, first);
  });
}

template <class T>
ROI_OPS_INLINE void scatter_average(const T* gradient, const Taps<T>& y, const Taps<T>& x, int lanes,
                                    const TileAccumulator<T>& tile) {
  scatter_scaled<T>(gradient, y.scale * x.scale, {y.taps, y.taps + y.count}, {x.taps, x.taps + x.count}, lanes, tile);
}

// The same for a row of bins whose column taps are `columns`. Their gradients lie `stride` apart.
template <class T>
ROI_OPS_INLINE void scatter_row(const T* gradient, int64_t stride, const Taps<T>& y, const Taps<T>* x,
                                const TileColumns<T>& columns, int lanes, const TileAccumulator<T>& tile) {
  for_each_tile_group<T>(lanes, [&](int first, auto vectors, auto zero) C10_ALWAYS_INLINE_ATTRIBUTE {
    using V = decltype(zero);
    for (const Tap<T> row : c10::ArrayRef<Tap<T>>(y.taps, y.count)) {
      if (!tile.pixels.y.contains(row.pixel)) {
        continue;
      }
      T* row_sums = opaque_pointer(tile.sums.at(row.pixel - tile.pixels.y.begin, 0) + first);
      const T* of_bin = gradient + first;
      const auto* entry = columns.entries.data();
      const Taps<T>* bin = x;
      for (const auto* end : columns.ends) {
        const V scale(y.scale * bin++->scale);
        V values[vectors];
        for (int k = 0; k < vectors; ++k) {
          values[k] = V::loadu(of_bin + k * kLanes<T>) * scale;
        }
        for (; entry != end; ++entry) {
          const V weight = V(row.weight) * V(entry->weight);
          T* sums = opaque_pointer(row_sums + entry->offset);
          for (int k = 0; k < vectors; ++k) {
            fmadd(values[k], weight, V::loadu(sums + k * kLanes<T>)).store(sums + k * kLanes<T>);
          }
        }
        of_bin += stride;
      }
    }
  });
  tile.count_row(y, columns);
}

// The same for a patch of an upright box's bins, with no table of taps. Only the rows of samples that reach the tile
// are placed, so a box costs about the same however many bands of rows it meets.
template <class T>
C10_NOINLINE void scatter_samples(const Pooling& pooling, const Box<T>& box, PerAxis<Range> patch, Block<T> gradients,
                                  int lanes, const TileAccumulator<T> tile) {
  const Sampling sampling = pooling.sampling;
  const PerAxis<int> size = pooling.maps[box.map].size;
  const PerAxis<Axis<T>> axes = box.axes;
  const auto of_bin = [&](const Axis<T>& axis, int bin, int side) C10_ALWAYS_INLINE_ATTRIBUTE {
    return SampledAxis<T>(sampling, side, axis_samples(sampling, axis, bin, T(0), map_limits<T>(sampling, side)));
  };
  for_each_tile_group<T>(lanes, [&](int first, auto vectors, auto zero) C10_ALWAYS_INLINE_ATTRIBUTE {
    using V = decltype(zero);
    for (int i = patch.y.begin; i < patch.y.end; ++i) {
      SampledAxis<T> y = of_bin(axes.y, i, size.y);
      y.samples.on_map = samples_within(y.samples, y.samples.on_map, positions_reaching<T>(tile.pixels.y));
      y.for_each([&](const Tap<T>* rows) C10_ALWAYS_INLINE_ATTRIBUTE {
        for (int j = patch.x.begin; j < patch.x.end; ++j) {
          const SampledAxis<T> x = of_bin(axes.x, j, size.x);
          const T* gradient = gradients.at(i - patch.y.begin, j - patch.x.begin);
          V values[vectors];
          for (int k = 0; k < vectors; ++k) {
            values[k] = V::loadu(gradient + first + k * kLanes<T>) * V(y.scale() * x.scale());
          }
          x.for_each([&](const Tap<T>* columns) C10_ALWAYS_INLINE_ATTRIBUTE {
            scatter<vectors, T>(values, {rows, 2}, {columns, 2}, tile, first);
          });
        }
      });
    }
  });
}

template <class T>
ROI_OPS_INLINE void scatter_argmax(const T* gradient, const LaneInt<T>* argmax, const Taps<T>& y, const Taps<T>& x,
                                   int lanes, const TileAccumulator<T>& tile) {
  for_each_sample(y, x, [&](int number, const Tap<T>* row_taps, const Tap<T>* column_taps) C10_ALWAYS_INLINE_ATTRIBUTE {
    if (!tile.pixels.y.contains(row_taps[0].pixel) && !tile.pixels.y.contains(row_taps[1].pixel)) {
      return;
    }
    for_each_vector_group<T, 8>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
      Vec<T> values[vectors];
      for (int k = 0; k < vectors; ++k) {
        const int lane = first + k * kLanes<T>;
        values[k] = load_lanes(gradient + lane) & argmax_mask<T>(number, argmax + lane);
      }
      scatter<vectors, T>(values, {row_taps, 2}, {column_taps, 2}, tile, first);
    });
  });
}

// Each pixel of the bin takes the gradient of the channels whose argmax it is.
template <class T>
ROI_OPS_INLINE void scatter_to_pixels(const T* gradient, const LaneInt<T>* argmax, PerAxis<Range> bin, int width,
                                      int lanes, const TileAccumulator<T>& tile) {
  const PerAxis<Range> own = {bin.y & tile.pixels.y, bin.x & tile.pixels.x};
  if (own.y.empty() || own.x.empty()) {
    return;
  }
  const int64_t stride = tile.sums.column_stride;
  for_each_vector_group<T, 4>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
    Vec<T> values[vectors];
    Vec<LaneInt<T>> numbers[vectors];
    for (int k = 0; k < vectors; ++k) {
      values[k] = load_lanes(gradient + first + k * kLanes<T>);
      numbers[k] = Vec<LaneInt<T>>::loadu(argmax + first + k * kLanes<T>);
    }
    for (int y = own.y.begin; y < own.y.end; ++y) {
      T* pixel = tile.sums.at(y - tile.pixels.y.begin, own.x.begin - tile.pixels.x.begin) + first;
      for (int x = own.x.begin; x < own.x.end; ++x, pixel += stride) {
        const Vec<LaneInt<T>> number(sample_number(y, x, width));
        for (int k = 0; k < vectors; ++k) {
          T* sums = pixel + k * kLanes<T>;
          store_lanes(sums, load_lanes(sums) + (values[k] & at::vec::cast<T>(numbers[k] == number)));
        }
      }
    }
  });
  tile.count_rectangle(own);
}

template <class T>
C10_NOINLINE void scatter_listed_bin(const T* gradient, const RotatedTaps<T>& bins, int i, int j, int lanes,
                                     const TileAccumulator<T>& tile) {
  const PixelList<T>& list = bins.list(i, j);
  if ((list.rows & tile.pixels.y).empty()) {
    return;
  }
  for_each_tile_group<T>(lanes, [&](int first, auto vectors, auto zero) C10_ALWAYS_INLINE_ATTRIBUTE {
    using V = decltype(zero);
    V values[vectors];
    for (int k = 0; k < vectors; ++k) {
      values[k] = V::loadu(gradient + first + k * kLanes<T>) * V(list.scale);
    }
    tile.add_each(first, list, bins.taps(list), [&](T* pixel, T weight) C10_ALWAYS_INLINE_ATTRIBUTE {
      for (int k = 0; k < vectors; ++k) {
        T* sums = pixel + k * kLanes<T>;
        fmadd(values[k], V(weight), V::loadu(sums)).store(sums);
      }
    });
  });
}

template <class T>
ROI_OPS_INLINE void scatter_rotated_bin(const T* gradient, const RotatedBin<T>& bin, int lanes,
                                        const TileAccumulator<T>& tile) {
  const T scale = bin.scale();
  bin.for_each_sample_taps([&](const Tap<T>* row_taps, const Tap<T>* column_taps) C10_ALWAYS_INLINE_ATTRIBUTE {
    scatter_scaled<T>(gradient, scale, {row_taps, 2}, {column_taps, 2}, lanes, tile);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
