// The bins of RoIPool and of precise pooling: along each axis, a range of whole pixels.
#pragma once

#include "regions/geometry/taps.h"

namespace roi_ops {

// The pixels from floor(low) up to ceil(high), among the first `size`.
template <class T>
ROI_OPS_INLINE Range pixels_between(T low, T high, int size) {
  const auto end = static_cast<T>(size);
  return {static_cast<int>(clamped(low, T(0), end)), static_cast<int>(std::ceil(clamped(high, T(0), end)))};
}

// The pixels of a bin under a convention that rounds. Keep the order of operations, which decides the edges.
template <class T>
ROI_OPS_INLINE Range rounded_bin(const Sampling& sampling, const Axis<T>& axis, int bin, int size) {
  const T low = static_cast<T>(bin) * axis.bin;
  const T high = static_cast<T>(bin + 1) * axis.bin;
  if (sampling.convention == Convention::MmcvPool) {
    return axis.extent > 0 ? pixels_between(low + axis.start, high + axis.start, size) : Range{0, 0};
  }
  return pixels_between(std::floor(low) + axis.start, std::ceil(high) + axis.start,
                        sampling.convention == Convention::PsPool ? size - 1 : size);
}

template <class T>
struct RoundedBin {
  Range pixels = {0, 0};
  T scale;  // of every weight; NaN makes the bin NaN

  ROI_OPS_INLINE RoundedBin(const Pooling& pooling, const Box<T>& box, int bin, Dim dim) : scale(box.blank()) {
    if (box.pooled()) {
      pixels = rounded_bin(pooling.sampling, along(dim, box.axes), bin, along(dim, pooling.maps[box.map].size));
      scale = 1 / static_cast<T>(greater(pixels.size(), 1));
    }
  }

  ROI_OPS_INLINE T weight(int /*pixel*/) const { return 1; }
};

template <class T>
class PreciseBin {
 public:
  Range pixels = {0, 0};
  T scale;

  ROI_OPS_INLINE PreciseBin(const Pooling& pooling, const Box<T>& box, int bin, Dim dim)
      : scale(box.pooled() ? 1 : box.blank()) {
    const Axis<T> axis = along(dim, box.axes);
    const int size = along(dim, pooling.maps[box.map].size);
    if (box.pooled() && axis.extent > 0) {
      // A bin keeps some width however it is rounded, so its weights always sum to one.
      constexpr T kUlp = kEpsilon<T>;
      edges_.low = axis.start + static_cast<T>(bin) * axis.bin;
      edges_.high =
          greater(axis.start + static_cast<T>(bin + 1) * axis.bin, edges_.low + (std::fabs(edges_.low) + kUlp) * kUlp);
      pixels = pixels_between(edges_.low, std::ceil(edges_.high) + 1, size);
    }
  }

  ROI_OPS_INLINE T weight(int pixel) const {
    const auto centre = static_cast<T>(pixel);
    const Interval<T> edges = {edges_.low - centre, edges_.high - centre};
    const T width = edges_.high - edges_.low;
    // Each half of the tent is a line. Subtracting running integrals instead would lose a narrow bin's precision.
    const auto share_of = [&](Interval<T> half) {
      const Interval<T> part = edges_ & half;
      const Interval<T> local = edges & Interval<T>{half.low - centre, half.high - centre};
      return greater(part.high - part.low, T(0)) / width * (1 - std::fabs(local.low + local.high) / 2);
    };
    return share_of({centre - 1, centre}) + share_of({centre, centre + 1});
  }

  // The derivatives of a pixel's `weight` with respect to the edges of the bin.
  ROI_OPS_INLINE Interval<T> edge_derivatives(int pixel, T weight) const {
    const auto centre = static_cast<T>(pixel);
    const T width = edges_.high - edges_.low;
    return {(weight - weight_on(centre, edges_.low)) / width, (weight_on(centre, edges_.high) - weight) / width};
  }

 private:
  Interval<T> edges_ = {};
};

// Returns body(pixel_bin).
template <class T, class Body>
ROI_OPS_INLINE auto with_pixel_bin(const Pooling& pooling, const Box<T>& box, int bin, Dim dim, const Body& body) {
  return pooling.is(BinKind::Precise) ? body(PreciseBin<T>(pooling, box, bin, dim))
                                      : body(RoundedBin<T>(pooling, box, bin, dim));
}

}  // namespace roi_ops
