// Rotated boxes. Samples lie on the grid of an upright box in the box's own frame, whose axes are called v and u.
#pragma once

#include "regions/geometry/taps.h"

namespace roi_ops {

template <class T>
struct RotatedBox {
  PerAxis<Axis<T>> axes;  // v and u
  PerAxis<T> centre;      // where the origin of the frame lies on the map
  T cos;
  T sin;
  T blank;
  PerAxis<int> map_size;

  ROI_OPS_INLINE PerAxis<T> on_map(T v, T u) const {
    return {v * cos - u * sin + centre.y, v * sin + u * cos + centre.x};
  }

  // More than rounding can move a point between the frame and the map, if it is within `distance` of the map's origin.
  ROI_OPS_INLINE T margin(T distance) const {
    return (distance + std::fabs(centre.y) + std::fabs(centre.x) + 1) * T(2e-6);
  }

  // A rectangle of the map that holds all samples.
  ROI_OPS_INLINE PerAxis<Interval<T>> bounds() const {
    const PerAxis<T> half = {axes.y.extent / 2, axes.x.extent / 2};
    const PerAxis<T> reach = {std::fabs(axes.y.start) + std::fabs(axes.y.extent),
                              std::fabs(axes.x.start) + std::fabs(axes.x.extent)};
    return around(on_map(axes.y.start + half.y, axes.x.start + half.x), half, margin(reach.y + reach.x));
  }

  // A rectangle of the frame that holds `area` of the map.
  ROI_OPS_INLINE PerAxis<Interval<T>> frame_of(PerAxis<Interval<T>> area) const {
    const PerAxis<T> half = {(area.y.high - area.y.low) / 2, (area.x.high - area.x.low) / 2};
    const PerAxis<T> middle = {area.y.low + half.y - centre.y, area.x.low + half.x - centre.x};
    return around({middle.y * cos + middle.x * sin, middle.x * cos - middle.y * sin}, half,
                  margin(area.y.high + area.x.high + 2));
  }

  // An interval of u that holds the points of the line at `v` that lie in `area`.
  ROI_OPS_INLINE Interval<T> chord(T v, PerAxis<Interval<T>> area) const {
    const T slack = margin(area.y.high + area.x.high + 2);
    const auto solve = [slack](Interval<T> limits, T at_zero, T rate) {
      if (std::fabs(rate) < T(1e-12)) {
        return Interval<T>{T(-kFarAway), T(kFarAway)};
      }
      const T a = (limits.low - slack - at_zero) / rate;
      const T b = (limits.high + slack - at_zero) / rate;
      return Interval<T>{lesser(a, b), greater(a, b)};
    };
    const PerAxis<T> origin = on_map(v, 0);
    const Interval<T> both = solve(area.y, origin.y, -sin) & solve(area.x, origin.x, cos);
    return {both.low, greater(both.low, both.high)};
  }

 private:
  ROI_OPS_INLINE PerAxis<Interval<T>> around(PerAxis<T> middle, PerAxis<T> half, T slack) const {
    const T first = std::fabs(half.y * cos) + std::fabs(half.x * sin) + slack;
    const T second = std::fabs(half.y * sin) + std::fabs(half.x * cos) + slack;
    return {{middle.y - first, middle.y + first}, {middle.x - second, middle.x + second}};
  }
};

template <class T>
ROI_OPS_INLINE RotatedBox<T> rotated_box(const Pooling& pooling, const Box<T>& box) {
  if (ROI_OPS_RARELY(!box.pooled())) {
    return {{}, {}, 1, 0, box.blank(), {1, 1}};
  }
  const Sampling& sampling = pooling.sampling;
  const Map& map = pooling.maps[box.map];
  const auto scaled = [&](int column) {
    return saturated(coordinate<T>(pooling.boxes, box.row, column) * static_cast<T>(map.scale.x));
  };
  const auto angle = static_cast<T>(coordinate<T>(pooling.boxes, box.row, 5) * sampling.radians_per_unit);
  const T cos = std::cos(angle);
  const T sin = std::sin(angle);
  const PerAxis<T> middle = {scaled(2) - static_cast<T>(sampling.offset), scaled(1) - static_cast<T>(sampling.offset)};
  // The frame of a distant box is moved near the map. Otherwise rounding could drop any number of samples onto it.
  constexpr T kNear = 1 << 16;
  const PerAxis<T> centre = {clamped(middle.y, -kNear, static_cast<T>(map.size.y) + kNear),
                             clamped(middle.x, -kNear, static_cast<T>(map.size.x) + kNear)};
  const PerAxis<T> away = {middle.y - centre.y, middle.x - centre.x};
  const auto place = [&](Dim dim, T side, T shift) {
    const T extent = greater(side, static_cast<T>(sampling.min_extent));
    return divided_axis(shift - extent / 2, extent, along(dim, sampling.bins), along(dim, sampling.ratio));
  };
  return {
      {place(Dim::Y, scaled(4), away.y * cos + away.x * sin), place(Dim::X, scaled(3), away.x * cos - away.y * sin)},
      centre,
      cos,
      sin,
      0,
      map.size};
}

// The samples of bin (i, j) that lie on the map, and in an area of it if one is given.
template <class T>
class RotatedBin {
 public:
  ROI_OPS_INLINE RotatedBin(const Pooling& pooling, const RotatedBox<T>& box, int i, int j,
                            PerAxis<Interval<T>> area = {{-1, kMaxMapSide}, {-1, kMaxMapSide}})
      : sampling_(pooling.sampling), box_(box) {
    const PerAxis<Interval<T>> map = {map_limits<T>(sampling_, box.map_size.y),
                                      map_limits<T>(sampling_, box.map_size.x)};
    area_ = {area.y & map.y, area.x & map.x};
    // Only a huge grid depends on its limits, which must therefore be the same for every area.
    const bool huge = ROI_OPS_RARELY(greater(box.axes.y.samples, box.axes.x.samples) > kMaxExactSamples);
    const PerAxis<Interval<T>> frame = huge ? box.frame_of(map) : map;
    v_ = axis_samples<false>(sampling_, box.axes.y, i, T(0), frame.y);
    u_ = axis_samples<false>(sampling_, box.axes.x, j, T(0), frame.x);
    if (ROI_OPS_RARELY(v_.on_map.size() > kFewSamples)) {
      v_.on_map = samples_within(v_, v_.on_map, box.frame_of(area_).y);
    }
  }

  // Turns the sum of the samples into the bin's value.
  ROI_OPS_INLINE T scale() const { return v_.scale * u_.scale + box_.blank; }

  ROI_OPS_INLINE PerAxis<Samples<T>> samples() const { return {v_, u_}; }

  // Calls visit(position, index along u) for a row of `samples().y.on_map`.
  template <class Visit>
  ROI_OPS_INLINE void for_each_in_row(int row, Stride share, const Visit& visit) const {
    const T v = v_.position(row);
    const Range columns = ROI_OPS_RARELY(u_.on_map.size() > kFewSamples)
                              ? samples_within(u_, u_.on_map, box_.chord(v, area_))
                              : u_.on_map;
    ROI_OPS_NO_UNROLL
    for (int column = columns.begin + share.first; column < columns.end; column += share.step) {
      const PerAxis<T> position = box_.on_map(v, u_.position(column));
      if (area_.y.contains(position.y) && area_.x.contains(position.x)) {
        visit(position, column);
      }
    }
  }

  // Calls visit(position).
  template <class Visit>
  ROI_OPS_INLINE void for_each_sample(const Visit& visit) const {
    ROI_OPS_NO_UNROLL
    for (int row = v_.on_map.begin; row < v_.on_map.end; ++row) {
      for_each_in_row(row, {}, [&](PerAxis<T> position, int /*column*/) { visit(position); });
    }
  }

  // Calls visit(two row taps, two column taps) for the sample at `position`.
  template <class Visit>
  ROI_OPS_INLINE void with_taps(PerAxis<T> position, const Visit& visit) const {
    const Neighbours<T> y = weighted_neighbours(sampling_, box_.map_size.y, position.y);
    const Neighbours<T> x = weighted_neighbours(sampling_, box_.map_size.x, position.x);
    const Tap<T> rows[] = {y.low, y.high};
    const Tap<T> columns[] = {x.low, x.high};
    visit(rows, columns);
  }

  template <class Visit>
  ROI_OPS_INLINE void for_each_sample_taps(const Visit& visit) const {
    for_each_sample([&](PerAxis<T> position) { with_taps(position, visit); });
  }

 private:
  const Sampling& sampling_;
  const RotatedBox<T>& box_;
  PerAxis<Interval<T>> area_;
  Samples<T> v_;
  Samples<T> u_;
};

}  // namespace roi_ops
