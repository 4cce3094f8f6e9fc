// From a bin to its samples along one axis. Samples off the map are counted but never visited, so the work for a bin
// is bounded by the map however large the box is.
#pragma once

#include "regions/geometry/shifts.h"

namespace roi_ops {

// Up to this many samples in a bin are placed with torchvision's arithmetic, and each has its own index for an argmax.
constexpr int kMaxExactSamples = 1 << 15;

template <class T>
struct Samples {
  T origin;
  T phase;
  T span;
  T parts;
  T scale;       // turns the sum over the samples into their mean; NaN makes the bin NaN
  Range on_map;  // the samples to visit
  int total;

  // Keep this order of operations: the result jumps at the border, so one rounding can change it by order 1.
  ROI_OPS_INLINE T position(int q) const { return origin + (static_cast<T>(q) + phase) * span / parts; }
};

// Every `step`-th sample from the `first`, so that threads can share a bin.
struct Stride {
  int first = 0;
  int step = 1;
};

constexpr int kFewSamples = 12;  // that are cheaper to try one by one than to search with samples_within

// The part of `range` whose positions lie in `limits`. Positions are monotonic, even after rounding.
template <class T>
ROI_OPS_INLINE Range samples_within(const Samples<T>& samples, Range range, Interval<T> limits) {
  if (range.empty()) {
    return range;
  }
  const T sign = samples.span < 0 ? T(-1) : T(1);
  const T low = lesser(sign * limits.low, sign * limits.high);
  const T high = greater(sign * limits.low, sign * limits.high);
  if (ROI_OPS_RARELY(sign * samples.position(range.begin) < low)) {
    ++range.begin;
    for (int end = range.end; range.begin < end;) {
      const int middle = (range.begin + end) / 2;
      if (sign * samples.position(middle) < low) {
        range.begin = middle + 1;
      } else {
        end = middle;
      }
    }
  }
  if (ROI_OPS_RARELY(!range.empty() && sign * samples.position(range.end - 1) > high)) {
    --range.end;
    for (int begin = range.begin; begin < range.end;) {
      const int middle = (begin + range.end) / 2;
      if (sign * samples.position(middle) > high) {
        range.end = middle;
      } else {
        begin = middle + 1;
      }
    }
  }
  return range;
}

// In a huge adaptive grid neighbouring samples would round onto each other, so those on the map are found in double
// and counted from there. All samples before the map share one number, and so do all after it.
template <class T>
ROI_OPS_INLINE Samples<T> huge_grid_samples(const Axis<T>& axis, int bin, T shift, Interval<T> limits) {
  const double step = static_cast<double>(axis.bin) / axis.samples;
  const double last = axis.start + (bin + 1.0) * axis.bin + shift - step / 2;
  double first = axis.start + static_cast<double>(bin) * axis.bin + shift + step / 2;
  const int skipped = first < limits.low ? 1 : 0;
  if (skipped != 0) {
    first = clamped<double>(first + std::ceil((limits.low - first) / step) * step, limits.low, limits.low + step);
  }
  const double room = lesser<double>(last, limits.high) - first;
  const int end = skipped + (room < 0 ? 0 : static_cast<int>(room / step + 1e-6) + 1);
  const int total = end + (last > limits.high ? 1 : 0);
  return {static_cast<T>(first),
          static_cast<T>(-skipped),
          static_cast<T>(step),
          1,
          1 / axis.samples,
          {skipped, end},
          total};
}

// The positions at which a sample counts as on the map.
template <class T>
ROI_OPS_INLINE Interval<T> map_limits(const Sampling& sampling, int size) {
  const auto end = static_cast<T>(size);
  return sampling.convention == Convention::DeformPs ? Interval<T>{-0.5, end - T(0.5)} : Interval<T>{-1, end};
}

template <class T>
ROI_OPS_INLINE Samples<T> no_samples(T value) {
  return {0, 0, 0, 1, value, {0, 0}, 0};
}

// The samples of one bin of an axis, of which those within `limits` count as on the map.
// A caller that tests each position itself can do without Trim; `on_map` may then hold samples off the map.
template <bool Trim = true, class T>
ROI_OPS_INLINE Samples<T> axis_samples(const Sampling& sampling, const Axis<T>& axis, int bin, T shift,
                                       Interval<T> limits) {
  if (ROI_OPS_RARELY(axis.samples <= 0)) {
    return no_samples(T(0));
  }
  if (ROI_OPS_RARELY(axis.samples > kMaxExactSamples)) {
    return huge_grid_samples(axis, bin, shift, limits);
  }
  const int total = static_cast<int>(axis.samples);
  const T origin = axis.start + static_cast<T>(bin) * axis.bin + shift;
  Samples<T> samples = {origin, 0.5, axis.bin, axis.samples, 0, {0, total}, total};
  const bool deformable = ROI_OPS_RARELY(sampling.convention == Convention::DeformPs);
  if (deformable) {
    samples.phase = 0;
    samples.span = axis.bin / axis.samples;
    samples.parts = 1;
  }
  if (Trim || deformable) {
    samples.on_map = samples_within(samples, samples.on_map, limits);
  }
  samples.scale = 1 / static_cast<T>(deformable ? greater(samples.on_map.size(), 1) : total);
  return samples;
}

// The samples of bin (i, j) of an upright box along `dim`. Without deformation only the index along `dim` matters.
template <bool Trim = true, class T>
ROI_OPS_INLINE Samples<T> bin_samples(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                                      Dim dim) {
  if (ROI_OPS_RARELY(!box.pooled())) {
    return no_samples(box.blank());
  }
  T shift = 0;
  if (ROI_OPS_RARELY(pooling.is(BinKind::Deformable))) {
    shift = bin_shift(pooling, box, offset_class, part_of_bin(pooling, i, j), dim);
    if (std::isnan(shift)) {
      return no_samples(shift);
    }
  }
  const Interval<T> limits = map_limits<T>(pooling.sampling, along(dim, pooling.maps[box.map].size));
  Samples<T> samples = axis_samples<Trim>(pooling.sampling, along(dim, box.axes), dim == Dim::Y ? i : j, shift, limits);
  // When counting, one sample is weighted by the count, since a long sum of ones would round. Only forward passes
  // count, and they all trim.
  if (Trim && ROI_OPS_RARELY(pooling.sampling.counts) && !samples.on_map.empty()) {
    samples.scale = static_cast<T>(samples.on_map.size());
    samples.on_map.end = samples.on_map.begin + 1;
  }
  return samples;
}

}  // namespace roi_ops
