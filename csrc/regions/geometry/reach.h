// Which pixels a box can reach, and which bins and samples can reach given pixels. The backward engines search with
// these; an answer may hold a little too much, but never too little.
#pragma once

#include "regions/geometry/box_3d.h"
#include "regions/geometry/rotated.h"

namespace roi_ops {

// More than rounding can move a sample of this axis.
template <class T>
ROI_OPS_INLINE T rounding_margin(const Axis<T>& axis) {
  return (std::fabs(axis.start) + std::fabs(axis.extent) + 1) * T(1e-6);
}

template <class T>
ROI_OPS_INLINE Range pixels_next_to(Interval<T> positions, int size) {
  if (positions.high < -1 || positions.low > static_cast<T>(size)) {
    return {0, 0};
  }
  const auto last = static_cast<T>(size - 1);
  return {static_cast<int>(clamped(positions.low, T(0), last)),
          lesser(static_cast<int>(clamped(positions.high, T(0), last)) + 2, size)};
}

// The pixels next to the samples of an axis whose bins move by amounts in `shifts`.
template <class T>
ROI_OPS_INLINE Range pixels_reached(const Axis<T>& axis, Interval<T> shifts, int size) {
  const T margin = rounding_margin(axis) + (std::fabs(shifts.low) + std::fabs(shifts.high)) * T(1e-6);
  const T low = axis.start + lesser(axis.extent, T(0)) + shifts.low - margin;
  const T high = axis.start + greater(axis.extent, T(0)) + shifts.high + margin;
  return axis.samples <= 0 ? Range{0, 0} : pixels_next_to(Interval<T>{low, high}, size);
}

template <class T>
ROI_OPS_INLINE Interval<T> shifts_of_box(const Pooling& pooling, const Box<T>& box, Dim dim) {
  if (!pooling.is(BinKind::Deformable)) {
    return {0, 0};
  }
  Interval<T> shifts = {T(INFINITY), T(-INFINITY)};
  const Deformation& deformation = pooling.deformation;
  for (int offset_class = 0; offset_class < deformation.classes; ++offset_class) {
    const T* offsets = offset_plane(deformation, box, offset_class, dim);
    for (int part = 0; part < deformation.parts.y * deformation.parts.x; ++part) {
      const T shift = std::isfinite(offsets[part]) ? shift_by(deformation, along(dim, box.axes), offsets[part]) : T(0);
      shifts = {lesser(shifts.low, shift), greater(shifts.high, shift)};
    }
  }
  return shifts;
}

template <class T>
ROI_OPS_INLINE PerAxis<Range> pixels_reached(const Pooling& pooling, const Box<T>& box) {
  const PerAxis<int> size = pooling.maps[box.map].size;
  if (ROI_OPS_RARELY(pooling.is(BinKind::Rotated))) {
    const PerAxis<Interval<T>> bounds = rotated_box(pooling, box).bounds();
    return {pixels_next_to(bounds.y, size.y), pixels_next_to(bounds.x, size.x)};
  }
  if (ROI_OPS_RARELY(pooling.is(BinKind::Volume))) {
    const Volume& volume = pooling.sampling.volume;
    const Box3d<T> cuboid = box_3d(pooling, box);
    return {stacked(pixels_reached<T>(cuboid.z, {0, 0}, volume.z.size),
                    pixels_reached<T>(cuboid.y, {0, 0}, volume.y.size), volume.y.size),
            pixels_reached<T>(cuboid.x, {0, 0}, size.x)};
  }
  return {pixels_reached(box.axes.y, shifts_of_box(pooling, box, Dim::Y), size.y),
          pixels_reached(box.axes.x, shifts_of_box(pooling, box, Dim::X), size.x)};
}

// The positions of the samples that have a tap in `pixels`.
template <class T>
ROI_OPS_INLINE Interval<T> positions_reaching(Range pixels) {
  return {static_cast<T>(pixels.begin - 1), static_cast<T>(pixels.end)};
}

// Those of `bins` that have samples at `positions`.
template <class T>
ROI_OPS_INLINE Range bins_at(const Axis<T>& axis, Range bins, Interval<T> positions) {
  if (axis.bin == 0) {
    return bins;
  }
  const T margin = rounding_margin(axis);
  const T a = (positions.low - margin - axis.start) / axis.bin;
  const T b = (positions.high + margin - axis.start) / axis.bin;
  const auto end = static_cast<T>(bins.end);
  return bins & Range{static_cast<int>(clamped(lesser(a, b), T(0), end)),
                      static_cast<int>(clamped(greater(a, b) + 1, T(0), end))};
}

// Those of an upright box's `bins` that give weight to `pixels`.
template <class T>
ROI_OPS_INLINE PerAxis<Range> upright_bins_reaching(const Pooling& pooling, const Box<T>& box, PerAxis<Range> bins,
                                                    PerAxis<Range> pixels) {
  if (pooling.is(BinKind::Deformable)) {
    return bins;
  }
  return {bins_at(box.axes.y, bins.y, positions_reaching<T>(pixels.y)),
          bins_at(box.axes.x, bins.x, positions_reaching<T>(pixels.x))};
}

// The same for a box of any form.
template <class T>
ROI_OPS_INLINE PerAxis<Range> bins_reaching(const Pooling& pooling, const Box<T>& box, PerAxis<Range> bins,
                                            PerAxis<Range> pixels) {
  if (box_form(pooling.sampling.kind) == BoxForm::Upright) {
    return upright_bins_reaching(pooling, box, bins, pixels);
  }
  if (pooling.is(BinKind::Rotated)) {
    const RotatedBox<T> rotated = rotated_box(pooling, box);
    const PerAxis<Interval<T>> frame =
        rotated.frame_of({positions_reaching<T>(pixels.y), positions_reaching<T>(pixels.x)});
    return {bins_at(rotated.axes.y, bins.y, frame.y), bins_at(rotated.axes.x, bins.x, frame.x)};
  }
  const Volume& volume = pooling.sampling.volume;
  const Box3d<T> cuboid = box_3d(pooling, box);
  const int height = volume.y.size;
  const Range slices = {pixels.y.begin / height, (pixels.y.end - 1) / height + 1};
  const int top = slices.begin * height;
  const Range rows = slices.size() == 1 ? Range{pixels.y.begin - top, pixels.y.end - top} : Range{0, height};
  return {stacked(bins_at(cuboid.z, {0, volume.z.bins}, positions_reaching<T>(slices)),
                  bins_at(cuboid.y, {0, volume.y.bins}, positions_reaching<T>(rows)), volume.y.bins),
          bins_at(cuboid.x, bins.x, positions_reaching<T>(pixels.x))};
}

// The samples of all bins of an axis, which are evenly spaced.
template <class T>
struct SampleGrid {
  T step;
  T first;

  ROI_OPS_INLINE explicit SampleGrid(const Axis<T>& axis)
      : step(axis.bin / axis.samples), first(axis.start + step / 2) {}

  ROI_OPS_INLINE T steps_to(T position) const { return (position - first) / step; }
};

// Whether some rows or columns within a box's footprint lie in a gap: between samples that are far apart, or between
// the slices of a 3-D box.
template <class T>
ROI_OPS_INLINE bool lies_in_gap(const Pooling& pooling, const Box<T>& box, Dim dim, Range pixels) {
  if (pooling.is(BinKind::Volume) && dim == Dim::Y) {
    return bins_reaching(pooling, box, {}, {pixels, {0, 1}}).y.empty();
  }
  const Axis<T> axis = along(dim, box.axes);
  const SampleGrid<T> grid(axis);
  if (!pooling.is(BinKind::Upright) || pooling.sampling.convention == Convention::DeformPs || !(grid.step > 2)) {
    return false;
  }
  const Interval<T> positions = positions_reaching<T>(pixels);
  const T margin = 2 * rounding_margin(axis);
  return std::ceil(grid.steps_to(positions.low - margin)) > grid.steps_to(positions.high + margin);
}

// Some rows or columns, less those at their start that lie between two samples of an upright box.
template <class T>
ROI_OPS_INLINE Range after_gap(const Pooling& pooling, const Box<T>& box, Dim dim, Range pixels) {
  if (pixels.empty() || !lies_in_gap(pooling, box, dim, {pixels.begin, pixels.begin + 1})) {
    return pixels;
  }
  const Axis<T> axis = along(dim, box.axes);
  const SampleGrid<T> grid(axis);
  const T next = grid.first + std::ceil(grid.steps_to(static_cast<T>(pixels.begin))) * grid.step;
  return pixels &
         Range{static_cast<int>(clamped(next - 2 * rounding_margin(axis) - 1, T(0), T(kMaxMapSide))), pixels.end};
}

}  // namespace roi_ops
