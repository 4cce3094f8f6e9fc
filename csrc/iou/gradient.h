// The derivatives of IoU with respect to one box of a pair. An edge that lies exactly on one of the other box counts
// half, which is between the one-sided derivatives, and is what torch's minimum and maximum do.
#pragma once

#include "iou/geometry.h"

namespace roi_ops {

template <class Box>
constexpr int kBoxColumns = Box::kRotated ? 5 : 4;

// One of the two sets of boxes, whose gradient is a sum over the other.
struct IouSide {
  BoxRows own;
  BoxRows others;
  bool is_first;
  int64_t own_stride;  // in the incoming gradient
  int64_t other_stride;
  void* result;  // [images, own, columns] in the dtype of the boxes, or null if it is not wanted
};

struct IouGradientCall {
  IouCall forward;       // with no result
  const void* gradient;  // in the dtype of the forward result
  int64_t image_stride;
  IouSide sides[2];
};

// A value for each column of a box.
template <class V>
struct BoxSlopes {
  V values[5];
};

// Those of the area that a box shares with another, and of its own.
template <class V>
struct AreaSlopes {
  BoxSlopes<V> shared;
  BoxSlopes<V> own;
};

// 1 if a < b, a half on a tie, or else 0.
template <class V>
ROI_OPS_INLINE V share_below(V a, V b) {
  return a < b ? V{} + 1 : a == b ? V{} + 0.5F : V{};
}

template <class V>
ROI_OPS_INLINE AreaSlopes<V> area_slopes(const UprightIouBox<V>& own, const UprightIouBox<V>& other,
                                         BoxFormat /*format*/) {
  const V width = lesser(own.x2, other.x2) - greater(own.x1, other.x1);
  const V height = lesser(own.y2, other.y2) - greater(own.y1, other.y1);
  return {{-height * share_below(other.x1, own.x1), -width * share_below(other.y1, own.y1),
           height * share_below(own.x2, other.x2), width * share_below(own.y2, other.y2)},
          {own.y1 - own.y2, own.x1 - own.x2, own.y2 - own.y1, own.x2 - own.x1}};
}

// The part of an edge that lies inside another box. Positions count from the edge's middle.
template <class T>
struct EdgePart {
  T begin;
  T end;
  T weight = 1;

  // Keeps the positions t with |offset + t * slope| <= half.
  ROI_OPS_INLINE void clip(T offset, T slope, T half) {
    if (slope == 0) {
      weight *= share_below(std::fabs(offset), half);
    } else {
      const T reach = slope > 0 ? half : -half;
      begin = greater(begin, (-reach - offset) / slope);
      end = lesser(end, (reach - offset) / slope);
    }
  }

  ROI_OPS_INLINE T length() const { return end > begin ? weight * (end - begin) : 0; }
  ROI_OPS_INLINE T moment() const { return end > begin ? length() * ((begin + end) / 2) : 0; }
};

// The shared area changes by the outward speed of the box's edges, integrated over their parts inside the other box.
template <class T>
ROI_OPS_INLINE AreaSlopes<T> area_slopes(const RotatedIouBox<T>& own, const RotatedIouBox<T>& other, BoxFormat format) {
  const Pose<T> pose = pose_in(own, other);
  const auto inside = [&](PerAxis<T> middle, Dim along) {
    const PerAxis<T> from = {middle.y - pose.centre.y, middle.x - pose.centre.x};
    const T half = along == Dim::X ? own.half.x : own.half.y;
    EdgePart<T> part = {-half, half};
    part.clip(from.x * pose.cos + from.y * pose.sin, along == Dim::X ? pose.cos : pose.sin, other.half.x);
    part.clip(from.y * pose.cos - from.x * pose.sin, along == Dim::X ? -pose.sin : pose.cos, other.half.y);
    return part;
  };
  const EdgePart<T> left = inside({0, -own.half.x}, Dim::Y);
  const EdgePart<T> right = inside({0, own.half.x}, Dim::Y);
  const EdgePart<T> top = inside({-own.half.y, 0}, Dim::X);
  const EdgePart<T> bottom = inside({own.half.y, 0}, Dim::X);
  const PerAxis<T> shift = {bottom.length() - top.length(), right.length() - left.length()};
  const auto sin = static_cast<T>(own.direction.y);
  const auto cos = static_cast<T>(own.direction.x);
  constexpr T kDegree = T(0.017453292519943295);
  const T turn = (format.clockwise ? T(1) : T(-1)) * (format.degrees ? kDegree : T(1));
  return {{shift.x * cos - shift.y * sin, shift.x * sin + shift.y * cos, (left.length() + right.length()) / 2,
           (top.length() + bottom.length()) / 2,
           turn * ((left.moment() - right.moment()) + (bottom.moment() - top.moment()))},
          {0, 0, 2 * own.half.y, 2 * own.half.x, 0}};
}

// What a pair adds to the gradient of `own`. `shared` is their intersection, and without one they add nothing.
template <class Box, class V = typename Box::Value>
ROI_OPS_INLINE BoxSlopes<V> iou_slopes(const IouCall& call, bool is_first, const Box& own, const Box& other, V shared,
                                       V gradient) {
  const V whole = !call.over_first ? (own.area + other.area) - shared : is_first ? own.area : other.area;
  const V ratio = shared / whole;
  const V by_shared = call.over_first ? V{} + 1 : ratio + 1;
  const V by_area = call.over_first && !is_first ? V{} : ratio;
  const AreaSlopes<V> areas = area_slopes(own, other, call.format);
  BoxSlopes<V> slopes = {};
  ROI_OPS_UNROLL
  for (int k = 0; k < kBoxColumns<Box>; ++k) {
    const V slope = (by_shared * areas.shared.values[k] - by_area * areas.own.values[k]) / whole;
    slopes.values[k] = shared > 0 && ratio > 0 ? slope * gradient : V{};
  }
  return slopes;
}

template <class Box, class T = typename Box::Value>
ROI_OPS_INLINE T shared_area(const Box& own, const Box& other) {
  return hulls_meet(own, other) ? intersection(own, other) : T(0);
}

template <class Box, class Result, class T = typename Box::Value>
ROI_OPS_INLINE void write_aligned_gradient(const IouGradientCall& call, int64_t row) {
  const Box first = load_box<Box>(call.forward.first, call.forward.format, 0, row);
  const Box second = load_box<Box>(call.forward.second, call.forward.format, 0, row);
  const T shared = shared_area(first, second);
  const T gradient = static_cast<const Result*>(call.gradient)[row * call.sides[0].own_stride];
  ROI_OPS_UNROLL
  for (int side = 0; side < 2; ++side) {
    if (T* result = static_cast<T*>(call.sides[side].result); result != nullptr) {
      const BoxSlopes<T> slopes = shared > 0 ? iou_slopes(call.forward, side == 0, side == 0 ? first : second,
                                                          side == 0 ? second : first, shared, gradient)
                                             : BoxSlopes<T>{};
      ROI_OPS_UNROLL
      for (int k = 0; k < kBoxColumns<Box>; ++k) {
        result[row * kBoxColumns<Box> + k] = slopes.values[k];
      }
    }
  }
}

}  // namespace roi_ops
