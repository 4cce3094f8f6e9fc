// BezierAlign. Its bins are upright rectangles of one size, whose centres lie between two cubic curves. So a row of
// curves is pooled as a deformable box at the origin, with an offset that moves each bin to its place.
#pragma once

#include "regions/geometry/box.h"

namespace roi_ops {

struct Curves {
  BoxTable table;  // image, the four points of the top curve from the left, and those of the bottom one from the right
  PerAxis<double> scale;
  double offset;
};

// One coordinate of a row's two curves, in map pixels.
template <class T>
struct CurveAxis {
  static constexpr int kPoints = 4;  // of a curve

  const Curves& curves;
  int row;
  Dim dim;

  ROI_OPS_INLINE int entry(int point) const { return 2 * point + (dim == Dim::X ? 1 : 2); }
  ROI_OPS_INLINE T point(int index) const {
    return saturated(coordinate<T>(curves.table, row, entry(index)) * static_cast<T>(along(dim, curves.scale)));
  }
  // Both from the left.
  ROI_OPS_INLINE T top(int k) const { return point(k); }
  ROI_OPS_INLINE T bottom(int k) const { return point(2 * kPoints - 1 - k); }

  // Both curves, at one column of bins.
  struct Column {
    T top;
    T bottom;
  };

  ROI_OPS_INLINE Column column_of(PerAxis<int> bins, int j) const {
    const T u = static_cast<T>(j) / static_cast<T>(bins.x);
    const T rest = 1 - u;
    Column sums = {0, 0};
    ROI_OPS_NO_UNROLL
    for (int k = 0; k < kPoints; ++k) {
      const T bernstein = (k == 0 ? rest : k == 3 ? u : 3 * u) * (k < 2 ? rest : u) * (k < 3 ? rest : u);
      sums = {sums.top + bernstein * top(k), sums.bottom + bernstein * bottom(k)};
    }
    return sums;
  }

  // Of bin (i, j), whose side is `bin`.
  ROI_OPS_INLINE T offset(Column column, PerAxis<int> bins, int i, int j, T bin) const {
    const T v = static_cast<T>(i) / static_cast<T>(bins.y);
    const T centre = column.bottom * v + column.top * (1 - v) - static_cast<T>(curves.offset);
    return saturated(centre - bin / 2 - static_cast<T>(dim == Dim::Y ? i : j) * bin);
  }
};

struct CurveCall {
  Curves curves;
  Sampling sampling;
  double* boxes;  // [K, 5], in map pixels
  void* offsets;  // [K, 2, bins.y, bins.x], in map pixels and in the compute type

  ROI_OPS_INLINE int64_t columns() const { return int64_t{curves.table.count} * sampling.bins.x; }
};

// Writes the offsets of one column of bins, counted through all rows. The first column of a row also writes its box.
template <class T>
ROI_OPS_INLINE void place_curve_column(const CurveCall& call, int64_t column) {
  const PerAxis<int> bins = call.sampling.bins;
  const auto row = static_cast<int>(column / bins.x);
  const auto j = static_cast<int>(column % bins.x);
  double* box = call.boxes + int64_t{row} * box_columns(BoxForm::Upright);
  for (int axis = 0; axis < 2; ++axis) {
    const CurveAxis<T> curves = {call.curves, row, axis == 0 ? Dim::X : Dim::Y};
    const T span = greater(std::fabs(curves.top(3) - curves.top(0)), std::fabs(curves.bottom(3) - curves.bottom(0)));
    const T extent = saturated(greater(span, static_cast<T>(call.sampling.min_extent)));
    if (j == 0) {
      bool finite = true;
      for (int index = 0; index < 2 * CurveAxis<T>::kPoints; ++index) {
        finite = std::isfinite(box_entry(call.curves.table, row, curves.entry(index))) && finite;
      }
      box[0] = box_entry(call.curves.table, row, 0);
      box[1 + axis] = 0;
      box[3 + axis] = finite ? extent : NAN;
    }
    const T bin = extent / static_cast<T>(along(curves.dim, bins));
    const auto ends = curves.column_of(bins, j);
    T* offsets = static_cast<T*>(call.offsets) + (int64_t{row} * 2 + axis) * bins.y * bins.x + j;
    for (int i = 0; i < bins.y; ++i, offsets += bins.x) {
      *offsets = curves.offset(ends, bins, i, j, bin);
    }
  }
}

}  // namespace roi_ops
