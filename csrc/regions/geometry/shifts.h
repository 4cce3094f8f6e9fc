// How far the bins of a deformable box move by their offsets.
#pragma once

#include "regions/geometry/box.h"

namespace roi_ops {

ROI_OPS_INLINE int64_t offset_plane_start(const Deformation& deformation, int row, int offset_class, Dim dim) {
  const int64_t plane = (int64_t{row} * deformation.classes + offset_class) * 2 + (dim == Dim::X ? 0 : 1);
  return plane * deformation.parts.y * deformation.parts.x;
}

template <class T>
ROI_OPS_INLINE const T* offset_plane(const Deformation& deformation, const Box<T>& box, int offset_class, Dim dim) {
  return static_cast<const T*>(deformation.offsets) + offset_plane_start(deformation, box.row, offset_class, dim);
}

template <class T>
ROI_OPS_INLINE T shift_by(const Deformation& deformation, const Axis<T>& axis, T offset) {
  return saturated(offset * static_cast<T>(deformation.scale) * (deformation.in_pixels ? T(1) : axis.extent));
}

// The entry of an offset plane that moves bin (i, j).
ROI_OPS_INLINE int part_of_bin(const Pooling& pooling, int i, int j) {
  return cell_of_bin(pooling.sampling.bins, pooling.deformation.parts, i, j);
}

ROI_OPS_INLINE PerAxis<Range> bins_of_part(const Pooling& pooling, int part) {
  return bins_in_cell(pooling.sampling.bins, pooling.deformation.parts, part);
}

// How far the bins of a part move along `dim`; NaN if either of its offsets is not finite.
template <class T>
ROI_OPS_INLINE T bin_shift(const Pooling& pooling, const Box<T>& box, int offset_class, int part, Dim dim) {
  const PerAxis<T> offset = {offset_plane(pooling.deformation, box, offset_class, Dim::Y)[part],
                             offset_plane(pooling.deformation, box, offset_class, Dim::X)[part]};
  if (!std::isfinite(offset.y) || !std::isfinite(offset.x)) {
    return T(NAN);
  }
  return shift_by(pooling.deformation, along(dim, box.axes), along(dim, offset));
}

}  // namespace roi_ops
