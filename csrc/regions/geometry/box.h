// From a row of the box table to a grid of bins on one map.
#pragma once

#include "regions/geometry/pooling.h"

namespace roi_ops {

enum class BoxStatus : int8_t { Pooled, Padding, BadImage, BadLevel, NonFinite };

template <class T>
struct Interval {
  T low;
  T high;

  ROI_OPS_INLINE bool contains(T value) const { return value >= low && value <= high; }
  ROI_OPS_INLINE Interval operator&(Interval other) const {
    return {greater(low, other.low), lesser(high, other.high)};
  }
};

// A box along one axis, in pixels of its map.
template <class T>
struct alignas(16) Axis {
  T start;
  T extent;
  T bin;
  T samples;  // in each bin; an adaptive count can overflow any integer type
};

template <class T>
struct Box {
  PerAxis<Axis<T>> axes;  // of an upright box; rotated.h and box_3d.h place the other forms
  int row;
  int image;
  int map;
  BoxStatus status;

  ROI_OPS_INLINE bool pooled() const { return status == BoxStatus::Pooled; }
  // The value of a bin that reads nothing.
  ROI_OPS_INLINE T blank() const { return pooled() || status == BoxStatus::Padding ? T(0) : T(NAN); }
};

// Coordinates saturate here, which keeps every sum and product of geometry finite in float32.
constexpr double kFarAway = 0x1p100;

template <class T>
ROI_OPS_INLINE T saturated(T value) {
  return clamped(value, T(-kFarAway), T(kFarAway));
}

ROI_OPS_INLINE double box_entry(const BoxTable& boxes, int row, int column) {
  const int64_t at = row * boxes.row_stride + column * boxes.column_stride;
  return boxes.is_double ? static_cast<const double*>(boxes.data)[at] : static_cast<const float*>(boxes.data)[at];
}

template <class T>
ROI_OPS_INLINE T coordinate(const BoxTable& boxes, int row, int column) {
  return saturated(static_cast<T>(box_entry(boxes, row, column)));
}

// An image index is in range if its fraction can be cut off; -1 marks padding.
ROI_OPS_INLINE BoxStatus image_status(double image, int images) {
  if (image >= 0 && image < images) {
    return BoxStatus::Pooled;
  }
  return image == -1 ? BoxStatus::Padding : BoxStatus::BadImage;
}

// Thresholds from the host stand in for a logarithm, whose last bit differs between devices.
template <class T>
ROI_OPS_INLINE int map_for_area(const Pooling& pooling, T area) {
  const T side = std::sqrt(greater(T(0), area));
  int chosen = 0;
  T reached = -1;
  for (int map = 0; map < pooling.map_count; ++map) {
    const auto threshold = static_cast<T>(pooling.maps[map].smallest_side);
    if (threshold <= side && threshold > reached) {
      chosen = map;
      reached = threshold;
    }
  }
  return chosen;
}

template <class T>
ROI_OPS_INLINE Axis<T> divided_axis(T start, T extent, int bins, int ratio) {
  const T bin = extent / static_cast<T>(bins);
  return {start, extent, bin, ratio > 0 ? static_cast<T>(ratio) : std::ceil(bin)};
}

template <class T>
ROI_OPS_INLINE Axis<T> place_axis(const Sampling& sampling, int bins, int ratio, T low, T high, T scale) {
  const Convention convention = sampling.convention;
  if (ROI_OPS_RARELY(convention == Convention::DeformPs)) {
    low = std::round(low);
    high = std::round(high) + 1;
  } else if (convention == Convention::MmcvPool) {
    high += 1;
  }
  const auto offset = static_cast<T>(sampling.offset);
  T start = saturated(low * scale - offset);
  const T end = saturated(high * scale - offset);
  T extent = end - start;
  if (ROI_OPS_RARELY(convention == Convention::Pool || convention == Convention::PsPool)) {
    start = std::round(start);
    extent = std::round(end) - start + (convention == Convention::Pool ? T(1) : T(0));
  }
  return divided_axis(start, greater(extent, static_cast<T>(sampling.min_extent)), bins, ratio);
}

template <class T>
ROI_OPS_INLINE Box<T> decode_box(const Pooling& pooling, int row) {
  const double image = box_entry(pooling.boxes, row, 0);
  Box<T> box = {};
  box.row = row;
  box.status = image_status(image, pooling.images);

  T corners[4];  // x1, y1, x2, y2
  bool finite = true;
  for (int k = 0; k < 4; ++k) {
    const double value = box_entry(pooling.boxes, row, k + 1);
    finite = finite && std::isfinite(value);
    corners[k] = saturated(static_cast<T>(value));
  }
  const BoxForm form = box_form(pooling.sampling.kind);
  if (ROI_OPS_RARELY(form != BoxForm::Upright)) {
    finite = finite && std::isfinite(box_entry(pooling.boxes, row, 5)) &&
             std::isfinite(box_entry(pooling.boxes, row, box_columns(form) - 1));
  }
  if (!box.pooled()) {
    return box;
  }
  int64_t map = 0;
  if (pooling.boxes.levels != nullptr) {
    map = pooling.boxes.levels[row];
  } else if (pooling.map_count > 1) {
    map = map_for_area(pooling, form == BoxForm::Rotated ? corners[2] * corners[3]
                                                         : (corners[2] - corners[0]) * (corners[3] - corners[1]));
  }
  if (map < 0 || map >= pooling.map_count) {
    box.status = BoxStatus::BadLevel;
  } else if (!finite) {
    box.status = BoxStatus::NonFinite;
  } else {
    box.image = static_cast<int>(image);
    box.map = static_cast<int>(map);
    const PerAxis<double> scale = pooling.maps[map].scale;
    const Sampling& sampling = pooling.sampling;
    box.axes = {
        place_axis(sampling, sampling.bins.y, sampling.ratio.y, corners[1], corners[3], static_cast<T>(scale.y)),
        place_axis(sampling, sampling.bins.x, sampling.ratio.x, corners[0], corners[2], static_cast<T>(scale.x))};
  }
  return box;
}

}  // namespace roi_ops
