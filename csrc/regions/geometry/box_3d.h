// Boxes in a volume. Row z * height + y of the tall map is row y of slice z, and the bins are stacked in the same way.
#pragma once

#include "regions/geometry/samples.h"

namespace roi_ops {

template <class T>
struct Box3d {
  Axis<T> z;
  Axis<T> y;
  Axis<T> x;
};

template <class T>
ROI_OPS_INLINE Box3d<T> box_3d(const Pooling& pooling, const Box<T>& box) {
  const auto place = [&](const VolumeAxis& axis, int column) {
    return place_axis(pooling.sampling, axis.bins, axis.ratio, coordinate<T>(pooling.boxes, box.row, column),
                      coordinate<T>(pooling.boxes, box.row, column + 3), static_cast<T>(axis.scale));
  };
  const Volume& volume = pooling.sampling.volume;
  return {place(volume.z, 3), place(volume.y, 2), place(volume.x, 1)};
}

template <class T>
struct Samples3d {
  Samples<T> z;
  Samples<T> y;
  Samples<T> x;
};

// The samples of bin (i, j) of the stacked bins.
template <bool Trim = true, class T>
ROI_OPS_INLINE Samples3d<T> samples_3d(const Pooling& pooling, const Box<T>& box, int i, int j) {
  if (ROI_OPS_RARELY(!box.pooled())) {
    return {no_samples(box.blank()), no_samples(box.blank()), no_samples(box.blank())};
  }
  const Sampling& sampling = pooling.sampling;
  const Volume& volume = sampling.volume;
  const Box3d<T> cuboid = box_3d(pooling, box);
  return {axis_samples<Trim>(sampling, cuboid.z, i / volume.y.bins, T(0), map_limits<T>(sampling, volume.z.size)),
          axis_samples<Trim>(sampling, cuboid.y, i % volume.y.bins, T(0), map_limits<T>(sampling, volume.y.size)),
          axis_samples<Trim>(sampling, cuboid.x, j, T(0), map_limits<T>(sampling, volume.x.size))};
}

// The least range of stacked rows that holds the given rows of the given slices.
ROI_OPS_INLINE Range stacked(Range slices, Range rows, int height) {
  return slices.empty() || rows.empty()
             ? Range{0, 0}
             : Range{slices.begin * height + rows.begin, (slices.end - 1) * height + rows.end};
}

}  // namespace roi_ops
