// From samples to taps: the (pixel, weight) pairs that the engines consume.
//
// No tap that an engine reads has the weight 0, since that times a NaN or an infinity in the map would be NaN.
#pragma once

#include <cfloat>

#include "regions/geometry/samples.h"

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

// Either pixel may be off the map.
template <class T>
ROI_OPS_INLINE Neighbours<T> pixels_around(const Sampling& sampling, int size, T position) {
  const T settled = settled_position(sampling, size, position);
  const T below = std::floor(settled);
  const T high_weight = settled - below;
  const int pixel = static_cast<int>(below);
  return {{pixel, 1 - high_weight}, {pixel + 1, high_weight}};
}

// Both pixels are on the map, whatever the position. Either may have the weight 0.
template <class T>
ROI_OPS_INLINE Neighbours<T> neighbours(const Sampling& sampling, int size, T position) {
  const auto on_map = [size](Tap<T> tap) {
    const int pixel = clamped(tap.pixel, 0, size - 1);
    return Tap<T>{pixel, pixel == tap.pixel ? tap.weight : T(0)};
  };
  const auto [low, high] = pixels_around(sampling, size, position);
  return {on_map(low), on_map(high)};
}

// The two taps to read for one of `weighted_samples`. If only one pixel has weight, both read it and take half each.
template <class T>
ROI_OPS_INLINE Neighbours<T> weighted_neighbours(const Sampling& sampling, int size, T position) {
  const auto [low, high] = neighbours(sampling, size, position);
  const bool has_high = high.weight != 0;
  const Tap<T> half = {has_high ? high.pixel : low.pixel, (low.weight + high.weight) / 2};
  return has_high && low.weight != 0 ? Neighbours<T>{low, high} : Neighbours<T>{half, half};
}

template <class T>
constexpr T kEpsilon = sizeof(T) == sizeof(float) ? FLT_EPSILON : DBL_EPSILON;

// Leaves out the samples that lie exactly on the zeros around a padded map, and so give no pixel any weight.
template <class T>
ROI_OPS_INLINE Samples<T> weighted_samples(const Sampling& sampling, int size, Samples<T> samples) {
  if (ROI_OPS_RARELY(sampling.convention == Convention::MegEngine)) {
    constexpr T kBelowOne = 1 - kEpsilon<T> / 2;
    samples.on_map = samples_within(samples, samples.on_map, {-kBelowOne, static_cast<T>(size) * kBelowOne});
  }
  return samples;
}

// The weight that samples give one pixel. It is a Kahan sum, since a thousand samples can fall on a pixel.
template <class T>
struct MergedWeight {
  T sum = 0;
  T lost = 0;

  ROI_OPS_INLINE void add(T weight) {
    const T term = weight + lost;
    const T next = sum + term;
    lost = term - (next - sum);
    sum = next;
  }
};

// Calls visit(tap) once for each pixel to which the samples on the map give weight, until it returns false.
template <class T, class Visit>
ROI_OPS_INLINE void for_each_merged_tap(const Sampling& sampling, int size, const Samples<T>& samples,
                                        const Visit& visit) {
  // Positions are monotonic, so only the two pixels around the last sample can get more weight.
  const bool mirrored = samples.span < 0;
  const int step = mirrored ? -1 : 1;
  int pixel = 0;  // that lies behind
  MergedWeight<T> behind;
  MergedWeight<T> ahead;
  const auto leave = [&](int own, T weight) {
    return weight == 0 || !Range{0, size}.contains(own) || visit(Tap<T>{own, weight});
  };
  ROI_OPS_NO_UNROLL
  for (int q = samples.on_map.begin; q < samples.on_map.end; ++q) {
    const auto [low, high] = pixels_around(sampling, size, samples.position(q));
    const int next = mirrored ? high.pixel : low.pixel;
    const bool stays = next == pixel;
    const bool steps = next == pixel + step;
    if (!leave(pixel, stays ? 0 : behind.sum) || !leave(pixel + step, stays || steps ? 0 : ahead.sum)) {
      return;
    }
    behind = stays ? behind : steps ? ahead : MergedWeight<T>{};
    ahead = stays ? ahead : MergedWeight<T>{};
    pixel = next;
    behind.add(mirrored ? high.weight : low.weight);
    ahead.add(mirrored ? low.weight : high.weight);
  }
  if (leave(pixel, behind.sum)) {
    leave(pixel + step, ahead.sum);
  }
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
  int count = 0;
  if (sampling.reduction == Reduction::Average) {
    for_each_merged_tap(sampling, size, samples, [&](Tap<T> tap) {
      if (count < capacity) {
        taps[count] = tap;
      }
      return ++count <= capacity;
    });
    return {count, samples.scale, samples.on_map, samples.total};
  }
  const Range weighted = weighted_samples(sampling, size, samples).on_map;
  ROI_OPS_NO_UNROLL
  for (int q = weighted.begin; q < weighted.end && (count += 2) <= capacity; ++q) {
    const Neighbours<T> pair = weighted_neighbours(sampling, size, samples.position(q));
    taps[count - 2] = pair.low;
    taps[count - 1] = pair.high;
  }
  return {count, samples.scale, weighted, samples.total};
}

// The number of sample (qy, qx) in row-major order.
ROI_OPS_INLINE int sample_number(int qy, int qx, int columns) {
  return qy * columns + qx;
}

template <class T>
struct MaxCandidate {
  T value;
  int number;
};

// Where the search for a maximum starts. Samples off the map count as zeros, of which only the first can be the argmax.
template <class T>
ROI_OPS_INLINE MaxCandidate<T> initial_max(const TapList<T>& y, const TapList<T>& x) {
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
