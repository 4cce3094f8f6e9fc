// From samples to taps: the (pixel, weight) pairs that the engines consume.
#pragma once

#include "geometry/samples.h"

namespace roi_ops {

template <class T>
struct alignas(2 * sizeof(T)) Tap {
  int pixel;
  T weight;
};

template <class T>
struct Neighbours {
  Tap<T> low;
  Tap<T> high;
};

// Where a sample near the border is read.
template <class T>
ROI_OPS_INLINE T settled_position(const Sampling& sampling, int size, T position) {
  return sampling.convention == Convention::MegEngine ? position : clamped(position, T(0), static_cast<T>(size - 1));
}

// The weight of a sample at a settled position, seen from a pixel: that of its tap there, or 0 if it has none.
template <class T>
ROI_OPS_INLINE T weight_on(T pixel, T position) {
  return std::fmax(1 - std::fabs(position - pixel), T(0));
}

// Both pixels are on the map, whatever the position.
template <class T>
ROI_OPS_INLINE Neighbours<T> neighbours(const Sampling& sampling, int size, T position) {
  const T settled = settled_position(sampling, size, position);
  const T below = std::floor(settled);
  const T high_weight = settled - below;
  const T low_weight = 1 - high_weight;
  const int pixel = static_cast<int>(below);
  const int low = clamped(pixel, 0, size - 1);
  const int high = clamped(pixel + 1, 0, size - 1);
  return {{low, low == pixel ? low_weight : T(0)}, {high, high == pixel + 1 ? high_weight : T(0)}};
}

// What an engine keeps of a bin's samples along one axis, beside their taps.
template <class T>
struct TapList {
  int count;
  T scale;
  Range on_map;
  int total;
};

template <class T>
struct Taps : TapList<T> {
  const Tap<T>* taps;
};

// Writes the taps of the samples on the map, at most two for each. An average merges taps on the same pixel; a maximum
// needs each sample's own pair. A count above `capacity` means that they did not fit.
template <class T>
ROI_OPS_INLINE TapList<T> write_taps(const Sampling& sampling, int size, const Samples<T>& samples, Tap<T>* taps,
                                     int capacity) {
  const bool merge = sampling.reduction == Reduction::Average;
  int count = 0;
  Neighbours<T> held = {};
  for (int q = samples.on_map.begin; q < samples.on_map.end; ++q) {
    Neighbours<T> next = neighbours(sampling, size, samples.position(q));
    if (merge && count > 0 && next.low.pixel == held.low.pixel && next.high.pixel == held.high.pixel) {
      next.low.weight += held.low.weight;
      next.high.weight += held.high.weight;
    } else if (merge && count > 0 && next.low.pixel == held.high.pixel) {
      next.low.weight += held.high.weight;
      count += 1;
    } else {
      count += 2;
    }
    if (count > capacity) {
      break;
    }
    held = next;
    taps[count - 2] = held.low;
    taps[count - 1] = held.high;
  }
  return {count, samples.scale, samples.on_map, samples.total};
}

// The number of sample (qy, qx) in row-major order.
ROI_OPS_INLINE int sample_number(int qy, int qx, int columns) {
  return qy * columns + qx;
}

template <class T>
struct Contender {
  T value;
  int number;
};

// Where the search for a maximum starts. Samples off the map compete as zeros, so the first of them stands for all.
template <class T>
ROI_OPS_INLINE Contender<T> opening_contender(const TapList<T>& y, const TapList<T>& x) {
  if (y.total == 0 || x.total == 0) {
    return {y.scale * x.scale, -1};
  }
  if (y.on_map.empty() || x.on_map.empty() || y.on_map.begin > 0 || x.on_map.begin > 0) {
    return {0, 0};
  }
  if (x.on_map.end < x.total) {
    return {0, x.on_map.end};
  }
  if (y.on_map.end < y.total) {
    return {0, sample_number(y.on_map.end, 0, x.total)};
  }
  return {T(-INFINITY), 0};
}

}  // namespace roi_ops
