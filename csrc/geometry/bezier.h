// BezierAlign. Its bins are upright rectangles of one size, whose centres lie between two cubic curves. So a row of
// curves is pooled as a deformable box at the origin, with an offset that moves each bin to its place.
#pragma once

#include "geometry/box.h"

namespace roi_ops {

struct CurveCall {
  BoxTable curves;  // image, the four points of the top curve from the left, and those of the bottom one from the right
  PerAxis<double> scale;
  Sampling sampling;
  double* boxes;  // [K, 5], in map pixels
  void* offsets;  // [K, 2, bins.y, bins.x], in map pixels and in the compute type

  ROI_OPS_INLINE int64_t columns() const { return int64_t{curves.count} * sampling.bins.x; }
};

// One coordinate of a cubic Bezier curve.
template <class T>
struct Cubic {
  T points[4];

  ROI_OPS_INLINE T span() const { return std::fabs(points[3] - points[0]); }
  ROI_OPS_INLINE T at(T u) const {
    const T rest = 1 - u;
    return rest * rest * rest * points[0] + 3 * u * rest * rest * points[1] + 3 * u * u * rest * points[2] +
           u * u * u * points[3];
  }
};

// Writes the offsets of one column of bins, counted through all rows. The first column of a row also writes its box.
template <class T>
ROI_OPS_INLINE void place_curve_column(const CurveCall& call, int64_t column) {
  const PerAxis<int> bins = call.sampling.bins;
  const auto row = static_cast<int>(column / bins.x);
  const auto j = static_cast<int>(column % bins.x);
  double* box = call.boxes + int64_t{row} * box_columns(BoxForm::Upright);
  for (int axis = 0; axis < 2; ++axis) {
    const Dim dim = axis == 0 ? Dim::X : Dim::Y;
    bool finite = true;
    const auto point = [&](int index) {
      const int entry = 1 + 2 * index + axis;
      finite = finite && std::isfinite(box_entry(call.curves, row, entry));
      return saturated(coordinate<T>(call.curves, row, entry) * static_cast<T>(along(dim, call.scale)));
    };
    const Cubic<T> top = {{point(0), point(1), point(2), point(3)}};
    const Cubic<T> bottom = {{point(7), point(6), point(5), point(4)}};
    const T extent = saturated(greater(greater(top.span(), bottom.span()), static_cast<T>(call.sampling.min_extent)));
    if (j == 0) {
      box[0] = box_entry(call.curves, row, 0);
      box[1 + axis] = 0;
      box[3 + axis] = finite ? extent : NAN;
    }

    const T bin = extent / static_cast<T>(along(dim, bins));
    const T u = static_cast<T>(j) / static_cast<T>(bins.x);
    const T on_top = top.at(u);
    const T on_bottom = bottom.at(u);
    T* offsets = static_cast<T*>(call.offsets) + (int64_t{row} * 2 + axis) * bins.y * bins.x + j;
    for (int i = 0; i < bins.y; ++i, offsets += bins.x) {
      const T v = static_cast<T>(i) / static_cast<T>(bins.y);
      const T centre = on_bottom * v + on_top * (1 - v) - static_cast<T>(call.sampling.offset);
      *offsets = centre - bin / 2 - static_cast<T>(dim == Dim::Y ? i : j) * bin;
    }
  }
}

}  // namespace roi_ops
