// A bin along one axis as pairs of neighbouring pixels, with their weights and how those change as the bin moves.
#pragma once

#include "regions/geometry/pixel_bins.h"

namespace roi_ops {

// A value for each pixel of a pair.
template <class T>
struct Both {
  T low;
  T high;

  ROI_OPS_INLINE Both operator*(T factor) const { return {low * factor, high * factor}; }
  ROI_OPS_INLINE Both operator+(Both other) const { return {low + other.low, high + other.high}; }
};

template <class T>
struct Pair {
  Both<int> pixels;
  Both<T> weights;
  // The derivatives of the weights with respect to the two parameters of the axis, such as x1 and x2.
  Both<T> first;
  Both<T> last;
};

// The pair of one sample. Its `first` is the derivative with respect to the position.
template <class T>
ROI_OPS_INLINE Pair<T> pair_at(const Sampling& sampling, int size, T position) {
  const Neighbours<T> taps = neighbours(sampling, size, position);
  // Exactly on a pixel, the derivative is 0 for DeformPs, and the one from the right for the others.
  const bool within = position >= 0 && position < static_cast<T>(size - 1);
  Both<bool> moves = {within, within};
  if (ROI_OPS_RARELY(sampling.convention == Convention::MegEngine)) {
    moves = {position >= 0 && position < static_cast<T>(size), position < static_cast<T>(size - 1)};
  } else if (sampling.convention == Convention::DeformPs) {
    moves = {taps.high.weight > 0, taps.high.weight > 0};
  }
  return {{taps.low.pixel, taps.high.pixel},
          {taps.low.weight, taps.high.weight},
          {moves.low ? T(-1) : T(0), moves.high ? T(1) : T(0)},
          {}};
}

// How far along its box each sample of a bin lies, from 0 to 1.
template <class T>
class Progress {
 public:
  ROI_OPS_INLINE Progress(const Axis<T>& axis, int bins, int bin, const Samples<T>& samples)
      : step_(1 / (greater(axis.samples, T(1)) * static_cast<T>(bins))),
        first_(ROI_OPS_RARELY(axis.samples > kMaxExactSamples)
                   ? (samples.position(0) - axis.start) / axis.extent
                   : (static_cast<T>(bin) * axis.samples + T(0.5)) * step_) {}

  ROI_OPS_INLINE T at(int q) const { return first_ + static_cast<T>(q) * step_; }

 private:
  T step_;
  T first_;
};

// Map pixels for each unit of a parameter.
template <class T>
struct Rates {
  T shift;    // of all samples, by the first parameter
  T stretch;  // of the far end of the box, by the last parameter; the first takes as much away
};

// A box that is clamped to the minimum extent moves with its first side alone.
template <class T>
ROI_OPS_INLINE Rates<T> rates_of_sides(const Pooling& pooling, int row, Both<int> columns, double scale) {
  const auto placed = [&](int column) {
    return coordinate<T>(pooling.boxes, row, column) * static_cast<T>(scale) - static_cast<T>(pooling.sampling.offset);
  };
  const bool held = placed(columns.high) - placed(columns.low) < static_cast<T>(pooling.sampling.min_extent);
  return {static_cast<T>(scale), held ? T(0) : static_cast<T>(scale)};
}

template <class T, bool Averages = true>
struct SampledPairs {
  const Sampling& sampling;
  int size;
  Samples<T> samples;
  Progress<T> progress;
  Rates<T> rates;

  ROI_OPS_INLINE int total() const { return samples.total; }

  // Calls visit(pair, index of its sample).
  template <class Visit>
  ROI_OPS_INLINE void for_each(Stride stride, const Visit& visit) const {
    ROI_OPS_NO_UNROLL
    for (int q = samples.on_map.begin + stride.first; q < samples.on_map.end; q += stride.step) {
      visit(at(q), q);
    }
  }

 private:
  ROI_OPS_INLINE Pair<T> at(int q) const {
    const Pair<T> pair = pair_at(sampling, size, samples.position(q));
    const T scale = Averages ? samples.scale : T(1);
    const T stretch = rates.stretch * progress.at(q);
    return {pair.pixels, pair.weights * scale, pair.first * ((rates.shift - stretch) * scale),
            pair.first * (stretch * scale)};
  }
};

template <class T>
class PrecisePairs {
 public:
  ROI_OPS_INLINE PrecisePairs(const Pooling& pooling, const Box<T>& box, int bin, Dim dim)
      : pixel_bin_(pooling, box, bin, dim), scale_(static_cast<T>(along(dim, pooling.maps[box.map].scale))) {
    const auto bins = static_cast<T>(along(dim, pooling.sampling.bins));
    edges_ = {static_cast<T>(bin) / bins, static_cast<T>(bin + 1) / bins};
  }

  ROI_OPS_INLINE int total() const { return pixel_bin_.pixels.size(); }

  template <class Visit>
  ROI_OPS_INLINE void for_each(Stride stride, const Visit& visit) const {
    ROI_OPS_NO_UNROLL
    for (int low = pixel_bin_.pixels.begin + 2 * stride.first; low < pixel_bin_.pixels.end; low += 2 * stride.step) {
      const bool whole = low + 1 < pixel_bin_.pixels.end;
      const OfPixel a = at(low);
      const OfPixel b = whole ? at(low + 1) : OfPixel{};
      visit(Pair<T>{{low, whole ? low + 1 : low}, {a.weight, b.weight}, {a.first, b.first}, {a.last, b.last}}, low);
    }
  }

 private:
  struct OfPixel {
    T weight;
    T first;
    T last;
  };

  ROI_OPS_INLINE OfPixel at(int pixel) const {
    const T weight = pixel_bin_.weight(pixel);
    const Interval<T> derivatives = pixel_bin_.edge_derivatives(pixel, weight);
    return {weight, ((1 - edges_.low) * derivatives.low + (1 - edges_.high) * derivatives.high) * scale_,
            (edges_.low * derivatives.low + edges_.high * derivatives.high) * scale_};
  }

  PreciseBin<T> pixel_bin_;
  T scale_;
  Interval<T> edges_;  // of the bin, as shares of the box
};

}  // namespace roi_ops
