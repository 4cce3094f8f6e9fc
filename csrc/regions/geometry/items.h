// An item is what the backward pass on CUDA lists for a tile: a box, or one part of a deformable box. Parts move on
// their own, so a tile that knew only the box would have to try all its bins.
#pragma once

#include "regions/geometry/reach.h"

namespace roi_ops {

constexpr int kWholeBox = -1;

struct Item {
  int row;
  int part;
};

struct Items {
  int count;
  int parts;  // of a box; 0 if the items are whole boxes

  ROI_OPS_INLINE Item operator[](int index) const {
    return parts == 0 ? Item{index, kWholeBox} : Item{index / parts, index % parts};
  }
};

// More than rounding can move a sample that is shifted so far.
template <class T>
ROI_OPS_INLINE T rounding_margin(const Axis<T>& axis, T shift) {
  return rounding_margin(axis) + std::fabs(shift) * T(1e-6);
}

// The pixels that an item reaches, in any class of offsets.
template <class T>
ROI_OPS_INLINE PerAxis<Range> pixels_reached(const Pooling& pooling, const Box<T>& box, int part) {
  if (part == kWholeBox) {
    return pixels_reached(pooling, box);
  }
  const PerAxis<Range> all_bins = bins_of_part(pooling, part);
  const auto along_axis = [&](Dim dim) {
    const Axis<T> axis = along(dim, box.axes);
    const Range bins = along(dim, all_bins);
    Interval<T> shifts = {T(INFINITY), T(-INFINITY)};
    for (int offset_class = 0; offset_class < pooling.deformation.classes; ++offset_class) {
      const T shift = bin_shift(pooling, box, offset_class, part, dim);
      const T margin = rounding_margin(axis, shift);
      shifts = {lesser(shifts.low, shift - margin), greater(shifts.high, shift + margin)};  // which skips a NaN
    }
    const Axis<T> own = {axis.start + static_cast<T>(bins.begin) * axis.bin, static_cast<T>(bins.size()) * axis.bin,
                         axis.bin, axis.samples};
    return bins.empty() || shifts.high < shifts.low
               ? Range{0, 0}
               : pixels_reached(own, shifts, along(dim, pooling.maps[box.map].size));
  };
  return {along_axis(Dim::Y), along_axis(Dim::X)};
}

// Those bins of a part that lie in `section` and give weight to `pixels`.
template <class T>
ROI_OPS_INLINE PerAxis<Range> part_bins_reaching(const Pooling& pooling, const Box<T>& box, int part,
                                                 const Section& section, PerAxis<Range> pixels) {
  const PerAxis<Range> bins = bins_of_part(pooling, part);
  const auto along_axis = [&](Dim dim) {
    const Axis<T> axis = along(dim, box.axes);
    const T shift = bin_shift(pooling, box, section.offset_class, part, dim);
    const T margin = rounding_margin(axis, shift);
    const Interval<T> positions = positions_reaching<T>(along(dim, pixels));
    return std::isnan(shift) ? Range{0, 0}
                             : bins_at(axis, along(dim, bins) & along(dim, section.bins),
                                       {positions.low - shift - margin, positions.high - shift + margin});
  };
  return {along_axis(Dim::Y), along_axis(Dim::X)};
}

}  // namespace roi_ops
