// The arithmetic of one bin, with vectors across channels. Every lane is computed alike wherever it falls, so results
// do not depend on how channels or boxes are shared out among threads.
#pragma once

#include <c10/util/ArrayRef.h>

#include "core/blocked_sum.h"
#include "regions/cpu/box_taps.h"
#include "regions/cpu/forward/maps.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Each row has a sum of its own. They overlap in the pipeline, and round as y.count + x.count terms would.
template <class Map, class T>
ROI_OPS_INLINE void average_bin(const Map& map, const Taps<T>& y, const Taps<T>& x, int lanes, T* pooled) {
  constexpr int kMostVectors = kVectorRegisters / 4;
  for_each_vector_group<T, kMostVectors>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
    Vec<T> sums[vectors];
    std::fill_n(sums, vectors(), Vec<T>(0));
    for (const Tap<T> row : c10::ArrayRef<Tap<T>>(y.taps, y.count)) {
      const auto* pixels = opaque_pointer(map.at(row.pixel, 0) + first);
      Vec<T> row_sums[vectors];
      std::fill_n(row_sums, vectors(), Vec<T>(0));
      for (const Tap<T>& column : c10::ArrayRef<Tap<T>>(x.taps, x.count)) {
        const auto* pixel = opaque_pointer(pixels + column.pixel * map.column_stride);
        for (int k = 0; k < vectors; ++k) {
          row_sums[k] = at::vec::fmadd(map.load(pixel + k * kLanes<T>), Vec<T>(column.weight), row_sums[k]);
        }
      }
      for (int k = 0; k < vectors; ++k) {
        sums[k] = at::vec::fmadd(row_sums[k], Vec<T>(row.weight), sums[k]);
      }
    }
    const Vec<T> scale(y.scale * x.scale);
    for (int k = 0; k < vectors; ++k) {
      store_lanes(pooled + first + k * kLanes<T>, sums[k] * scale);
    }
  });
}

template <class Map, class T>
ROI_OPS_INLINE Vec<T> interpolate(const Map& map, const Tap<T>* y, const Tap<T>* x, int lane) {
  Vec<T> value = map.load(map.at(y[0].pixel, x[0].pixel) + lane) * Vec<T>(y[0].weight * x[0].weight);
  for (int corner = 1; corner < 4; ++corner) {
    const Tap<T> row = y[corner / 2];
    const Tap<T> column = x[corner % 2];
    value = at::vec::fmadd(map.load(map.at(row.pixel, column.pixel) + lane), Vec<T>(row.weight * column.weight), value);
  }
  return value;
}

// Sample numbers ride in the bits of a Vec<T>, so that one mask can blend values and numbers.
template <class T>
ROI_OPS_INLINE Vec<T> number_bits(int number) {
  return at::vec::cast<T>(Vec<LaneInt<T>>(number));
}

template <class Map, class T>
ROI_OPS_INLINE void max_bin(const Map& map, const Taps<T>& y, const Taps<T>& x, int lanes, T* pooled,
                            LaneInt<T>* argmax) {
  const MaxCandidate<T> initial = initial_max<T>(y, x);
  for_each_vector_group<T, 2>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
    Vec<T> best[vectors];
    Vec<T> winner[vectors];
    for (int k = 0; k < vectors; ++k) {
      best[k] = Vec<T>(initial.value);
      winner[k] = number_bits<T>(initial.number);
    }
    for_each_sample(y, x, [&](int number, const Tap<T>* rows, const Tap<T>* columns) C10_ALWAYS_INLINE_ATTRIBUTE {
      for (int k = 0; k < vectors; ++k) {
        const Vec<T> value = interpolate(map, rows, columns, first + k * kLanes<T>);
        Vec<T> wins = beats(value, best[k]);
        if (number < initial.number) {  // and so does a tie with the later sample off the map
          wins = wins | ((value == best[k]) &
                         at::vec::cast<T>(at::vec::cast<LaneInt<T>>(winner[k]) == Vec<LaneInt<T>>(initial.number)));
        }
        best[k] = Vec<T>::blendv(best[k], value, wins);
        winner[k] = Vec<T>::blendv(winner[k], number_bits<T>(number), wins);
      }
    });
    for (int k = 0; k < vectors; ++k) {
      store_lanes(pooled + first + k * kLanes<T>, best[k]);
      at::vec::cast<LaneInt<T>>(winner[k]).store(argmax + first + k * kLanes<T>);
    }
  });
}

template <class Map, class T>
ROI_OPS_INLINE void select_bin(const Map& map, const Taps<T>& y, const Taps<T>& x, int lanes, T* pooled,
                               const LaneInt<T>* argmax) {
  for_each_vector_group<T, 1>(lanes, [&](int first, auto /*vectors*/) {
    Vec<T> chosen(y.scale * x.scale * 0);
    for_each_sample(y, x, [&](int number, const Tap<T>* rows, const Tap<T>* columns) {
      chosen = Vec<T>::blendv(chosen, interpolate(map, rows, columns, first), argmax_mask<T>(number, argmax + first));
    });
    store_lanes(pooled + first, chosen);
  });
}

// The maximum of a run of pixels along each axis. With Given, the pixels that `argmax` names instead.
template <bool Given, class Map, class T>
ROI_OPS_INLINE void max_of_pixels(const Map& map, int width, const Taps<T>& y, const Taps<T>& x, int lanes, T* pooled,
                                  LaneInt<T>* argmax) {
  const bool blank = Given || y.on_map.empty() || x.on_map.empty();
  for_each_vector_group<T, 4>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
    Vec<T> best[vectors];
    Vec<T> winner[vectors];
    for (int k = 0; k < vectors; ++k) {
      best[k] = Vec<T>(blank ? y.scale * x.scale * 0 : T(-INFINITY));
      winner[k] = number_bits<T>(blank ? -1 : sample_number(y.on_map.begin, x.on_map.begin, width));
    }
    for (int row = y.on_map.begin; row < y.on_map.end; ++row) {
      for (int column = x.on_map.begin; column < x.on_map.end; ++column) {
        const int number = sample_number(row, column, width);
        const auto* pixel = map.at(row, column) + first;
        for (int k = 0; k < vectors; ++k) {
          const Vec<T> value = map.load(pixel + k * kLanes<T>);
          if constexpr (Given) {
            best[k] = Vec<T>::blendv(best[k], value, argmax_mask<T>(number, argmax + first + k * kLanes<T>));
          } else {
            keep_greater(best[k], winner[k], value, number_bits<T>(number));
          }
        }
      }
    }
    for (int k = 0; k < vectors; ++k) {
      store_lanes(pooled + first + k * kLanes<T>, best[k]);
      if constexpr (!Given) {
        at::vec::cast<LaneInt<T>>(winner[k]).store(argmax + first + k * kLanes<T>);
      }
    }
  });
}

template <class Map, class T>
C10_NOINLINE void average_listed_bin(const Map& map, const RotatedTaps<T>& bins, int i, int j, int lanes, T* pooled) {
  const PixelList<T>& list = bins.list(i, j);
  const c10::ArrayRef<PixelTap<T>> taps = bins.taps(list);
  for_each_vector_group<T, 8>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
    Vec<T> sums[vectors];
    std::fill_n(sums, vectors(), Vec<T>(0));
    const auto* origin = map.at(list.origin.y, list.origin.x) + first;
    for (const PixelTap<T>& tap : taps) {
      const auto* pixel = opaque_pointer(origin + (tap.offset.y * map.row_stride + tap.offset.x * map.column_stride));
      for (int k = 0; k < vectors; ++k) {
        sums[k] = at::vec::fmadd(map.load(pixel + k * kLanes<T>), Vec<T>(tap.weight), sums[k]);
      }
    }
    for (int k = 0; k < vectors; ++k) {
      store_lanes(pooled + first + k * kLanes<T>, sums[k] * Vec<T>(list.scale));
    }
  });
}

template <class Map, class T>
ROI_OPS_INLINE void average_rotated_bin(const Map& map, const RotatedBin<T>& bin, int lanes, T* pooled) {
  for_each_vector_group<T, 8>(lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE {
    Vec<T> sums[vectors];
    for (Vec<T>& sum : sums) {
      sum = Vec<T>(0);
    }
    BlockTotals<vectors * kLanes<T>> totals;
    BlockedSums<T, vectors * kLanes<T>> blocks(totals);
    bin.for_each_sample_taps([&](const Tap<T>* rows, const Tap<T>* columns) C10_ALWAYS_INLINE_ATTRIBUTE {
      for (int k = 0; k < vectors; ++k) {
        sums[k] = sums[k] + interpolate(map, rows, columns, first + k * kLanes<T>);
      }
      blocks.count(sums);
    });
    blocks.finish(sums);
    for (int k = 0; k < vectors; ++k) {
      store_lanes(pooled + first + k * kLanes<T>, sums[k] * Vec<T>(bin.scale()));
    }
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
