// Intersection over union, of upright and of rotated boxes. NMS compares it with a threshold, so every device does the
// same operations in the same order, down to sine and cosine.
#pragma once

#include "core/portable.h"

namespace roi_ops {

// Rows of (x1, y1, x2, y2) or (centre x, centre y, width, height, angle), in float32 or float64.
struct BoxRows {
  const void* data;
  int64_t image_stride;
  int64_t row_stride;
  int64_t column_stride;
  int count;  // in an image
};

struct BoxFormat {
  bool rotated;
  bool degrees;
  bool clockwise;
};

struct IouCall {
  BoxRows first;
  BoxRows second;
  BoxFormat format;
  bool over_first;  // IoF
  bool aligned;
  int images;          // 1 if aligned
  bool double_result;  // or else float32, even where the boxes are float64
  void* result;        // [images, first, second], or [first] if aligned
};

// V is a number, or on the CPU a vector of them.
template <class V>
struct UprightIouBox {
  using Value = V;
  static constexpr bool kRotated = false;

  V x1, y1, x2, y2;  // of an empty box, inverted infinities, which meet nothing
  V area;            // NaN if a coordinate is not finite
};

// Its base holds the upright hull, which rules out most pairs, and the rotated box's own area.
template <class T>
struct RotatedIouBox : UprightIouBox<T> {
  static constexpr bool kRotated = true;

  PerAxis<T> centre;
  PerAxis<T> half;
  // The direction of its width. A thin box needs the angle between two boxes more exactly than float32 gives it.
  PerAxis<double> direction;
};

template <class Box>
ROI_OPS_INLINE Box empty_box(bool finite = true) {
  using T = typename Box::Value;
  Box box = {};
  box.x1 = box.y1 = T(INFINITY);
  box.x2 = box.y2 = T(-INFINITY);
  box.area = finite ? T(0) : T(NAN);
  return box;
}

// Sine and cosine, as y and x. Right angles in degrees are exact.
ROI_OPS_INLINE PerAxis<double> unit_vector(double angle, bool degrees) {
  constexpr double kQuarterTurn = 1.5707963267948966;
  constexpr double kRestOfQuarterTurn = 6.123233995736766e-17;
  constexpr int kTerms = 8;
  if (ROI_OPS_RARELY(std::fabs(angle) > 1e9)) {
    angle = std::fmod(angle, degrees ? 360 : 4 * kQuarterTurn);
  }
  const double quarters = std::rint(angle * (degrees ? 1.0 / 90 : 1 / kQuarterTurn));
  const double rest = degrees ? (angle - 90 * quarters) * (kQuarterTurn / 90)
                              : std::fma(-quarters, kQuarterTurn, angle) - quarters * kRestOfQuarterTurn;
  double sin = 1;
  double cos = 1;
  ROI_OPS_UNROLL
  for (int n = 2 * kTerms; n > 0; n -= 2) {  // Taylor's series
    sin = 1 - sin * (rest * rest * (1.0 / (n * (n + 1))));
    cos = 1 - cos * (rest * rest * (1.0 / (n * (n - 1))));
  }
  sin *= rest;
  const auto quadrant = static_cast<int>(quarters);
  const double sign = (quadrant & 2) != 0 ? -1 : 1;
  return (quadrant & 1) != 0 ? PerAxis<double>{sign * cos, -sign * sin} : PerAxis<double>{sign * sin, sign * cos};
}

template <class Box>
ROI_OPS_INLINE Box load_box(const BoxRows& rows, BoxFormat format, int64_t image, int64_t row) {
  using T = typename Box::Value;
  constexpr int kColumns = Box::kRotated ? 5 : 4;
  const T* from = static_cast<const T*>(rows.data) + image * rows.image_stride + row * rows.row_stride;
  T values[kColumns];
  T zero = 0;  // or NaN
  ROI_OPS_UNROLL
  for (int column = 0; column < kColumns; ++column) {
    values[column] = from[column * rows.column_stride];
    zero += values[column] * 0;
  }
  const T width = Box::kRotated ? values[2] : values[2] - values[0];
  const T height = Box::kRotated ? values[3] : values[3] - values[1];
  const T area = width * height;
  if (!(zero == 0 && width > 0 && height > 0 && area < T(INFINITY))) {
    return empty_box<Box>(zero == 0);
  }
  if constexpr (Box::kRotated) {
    const PerAxis<double> direction = unit_vector(format.clockwise ? values[4] : -values[4], format.degrees);
    const T sin = std::fabs(static_cast<T>(direction.y));
    const T cos = std::fabs(static_cast<T>(direction.x));
    const T wide_half = T(0.50001);  // with a margin for rounding
    const PerAxis<T> reach = {(width * sin + height * cos) * wide_half, (width * cos + height * sin) * wide_half};
    return {{values[0] - reach.x, values[1] - reach.y, values[0] + reach.x, values[1] + reach.y, area},
            {values[1], values[0]},
            {height / 2, width / 2},
            direction};
  } else {
    return {values[0], values[1], values[2], values[3], area};
  }
}

// False only if the boxes do not overlap.
template <class V>
ROI_OPS_INLINE auto hulls_meet(const UprightIouBox<V>& a, const UprightIouBox<V>& b) {
  return (a.x1 <= b.x2) & (b.x1 <= a.x2) & (a.y1 <= b.y2) & (b.y1 <= a.y2);
}

template <class V>
ROI_OPS_INLINE V intersection(const UprightIouBox<V>& a, const UprightIouBox<V>& b) {
  return greater(V{}, lesser(a.x2, b.x2) - greater(a.x1, b.x1)) *
         greater(V{}, lesser(a.y2, b.y2) - greater(a.y1, b.y1));
}

// The integral of y dx along a segment whose points are clamped into the rectangle from -half to half.
template <class T>
ROI_OPS_INLINE T clamped_integral(PerAxis<T> from, PerAxis<T> to, PerAxis<T> half) {
  const T first = clamped(from.x, -half.x, half.x);
  const T last = clamped(to.x, -half.x, half.x);
  if (first == last) {
    return 0;
  }
  const T run = to.x - from.x;
  const T rise = to.y - from.y;
  const T a = from.y + (first - from.x) / run * rise;
  const T b = to.y + (last - to.x) / run * rise;
  const T low = lesser(a, b);
  const T high = greater(a, b);
  const T bottom = clamped(low, -half.y, half.y);
  const T top = clamped(high, -half.y, half.y);
  if (bottom == top) {
    return (last - first) * top;
  }
  const T outside = (high - top) - (bottom - low);  // above, less below
  return (last - first) * ((top - bottom) / (high - low) * ((top + bottom) / 2) + outside / (high - low) * half.y);
}

// Where a box lies in the frame of another, whose x runs along that one's width.
template <class T>
struct Pose {
  PerAxis<T> centre;
  T sin;
  T cos;
};

template <class T>
ROI_OPS_INLINE Pose<T> pose_in(const RotatedIouBox<T>& frame, const RotatedIouBox<T>& box) {
  const auto in_frame = [&](PerAxis<double> vector) {
    return PerAxis<T>{static_cast<T>(vector.y * frame.direction.x - vector.x * frame.direction.y),
                      static_cast<T>(vector.x * frame.direction.x + vector.y * frame.direction.y)};
  };
  const auto [sin, cos] = in_frame(box.direction);
  return {in_frame(
              {static_cast<double>(box.centre.y) - frame.centre.y, static_cast<double>(box.centre.x) - frame.centre.x}),
          sin, cos};
}

// Clamping b's outline into a gives that of their intersection, whose area follows from Green's theorem. Unlike
// clipping it is continuous, so shared edges and corners need no care. It all happens in a's own frame.
template <class T>
ROI_OPS_INLINE T intersection(const RotatedIouBox<T>& a, const RotatedIouBox<T>& b) {
  const Pose<T> pose = pose_in(a, b);
  const PerAxis<T> centre = pose.centre;
  const T sin = pose.sin;
  const T cos = pose.cos;
  const PerAxis<T> along = {b.half.x * sin, b.half.x * cos};
  const PerAxis<T> across = {b.half.y * cos, -b.half.y * sin};
  // A separating axis gives an exact 0, where the integrals would leave their rounding.
  if (std::fabs(centre.x) >= a.half.x + (std::fabs(along.x) + std::fabs(across.x)) ||
      std::fabs(centre.y) >= a.half.y + (std::fabs(along.y) + std::fabs(across.y)) ||
      std::fabs(centre.x * cos + centre.y * sin) >=
          b.half.x + (std::fabs(a.half.x * cos) + std::fabs(a.half.y * sin)) ||
      std::fabs(centre.y * cos - centre.x * sin) >=
          b.half.y + (std::fabs(a.half.x * sin) + std::fabs(a.half.y * cos))) {
    return 0;
  }
  const auto corner = [&](T u, T v) {
    return PerAxis<T>{centre.y + (u * along.y + v * across.y), centre.x + (u * along.x + v * across.x)};
  };
  const PerAxis<T> corners[] = {corner(-1, 1), corner(1, 1), corner(1, -1), corner(-1, -1)};
  T area = 0;
  ROI_OPS_UNROLL
  for (int edge = 0; edge < 4; ++edge) {
    area += clamped_integral(corners[edge], corners[(edge + 1) % 4], a.half);
  }
  return clamped(area, T(0), lesser(a.area, b.area));
}

// The result for boxes that do not overlap: 0, or NaN if one of them is not finite.
template <class V>
ROI_OPS_INLINE V iou_apart(const UprightIouBox<V>& a, const UprightIouBox<V>& b) {
  return a.area * 0 + b.area * 0;
}

template <class Box, class V = typename Box::Value>
ROI_OPS_INLINE V iou(const Box& a, const Box& b, bool over_first = false) {
  if constexpr (Box::kRotated) {
    if (!hulls_meet(a, b)) {
      return iou_apart(a, b);
    }
  }
  const V shared = intersection(a, b);
  return shared > 0 ? shared / (over_first ? a.area : (a.area + b.area) - shared) : iou_apart(a, b);
}

// Calls `body` with a value of the type of the boxes.
template <class Body>
void with_box_type(bool is_double, BoxFormat format, const Body& body) {
  if (format.rotated) {
    is_double ? body(RotatedIouBox<double>{}) : body(RotatedIouBox<float>{});
  } else {
    is_double ? body(UprightIouBox<double>{}) : body(UprightIouBox<float>{});
  }
}

// The same, with a second value of the type of the result.
template <class Body>
void with_iou_types(bool is_double, const IouCall& call, const Body& body) {
  with_box_type(is_double, call.format, [&](auto box) {
    call.double_result ? body(box, typename decltype(box)::Value{}) : body(box, float{});
  });
}

}  // namespace roi_ops
