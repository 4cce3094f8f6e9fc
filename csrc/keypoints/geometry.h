// Decoding keypoints: the first maximum of each heatmap, once that is resized bicubically to the pixels of its box.
//
// The resized heatmap is never stored. Each of its pixels is interpolated across and then down, with no fused
// multiply-add, so that both devices give the same bits.
#pragma once

#include "regions/geometry/box.h"

namespace roi_ops {

constexpr int kMaxHeatmapSide = 4096;
constexpr int kMaxKeypointBoxSide = 1 << 14;  // each of a box's pixels is visited
constexpr int kCubicTaps = 4;

struct KeypointCall {
  BoxTable boxes;  // without an image column
  Strided heatmaps;
  int per_box;
  PerAxis<int> size;  // of a heatmap
  void* keypoints;    // [boxes, per_box, 3], in the compute type
  void* scores;       // [boxes, per_box]

  ROI_OPS_INLINE int64_t planes() const { return int64_t{boxes.count} * per_box; }
};

// A pixel reads four neighbouring cells of the heatmap. Beyond its border, they repeat the last one.
template <class T>
struct CubicTaps {
  T weights[kCubicTaps];
  int first;

  ROI_OPS_INLINE int cell(int tap, int cells) const { return clamped(first + tap, 0, cells - 1); }

  // value(tap) gives a number or a vector.
  template <class Value>
  ROI_OPS_INLINE auto blend(const Value& value) const {
    using V = decltype(value(0));
    return value(0) * V(weights[0]) + value(1) * V(weights[1]) + value(2) * V(weights[2]) + value(3) * V(weights[3]);
  }
};

template <class T>
struct KeypointAxis {
  T start;
  T length;
  int pixels;  // 0 if the box is not finite, or too long
  int cells;

  ROI_OPS_INLINE static KeypointAxis of(const KeypointCall& call, int row, Dim dim) {
    const int column = dim == Dim::X ? 0 : 1;
    const auto start = static_cast<T>(box_entry(call.boxes, row, column));
    const T side = static_cast<T>(box_entry(call.boxes, row, column + 2)) - start;
    const T length = greater(side, T(1));
    const bool valid = std::isfinite(side) && side <= kMaxKeypointBoxSide;
    return {start, length, valid ? static_cast<int>(std::ceil(length)) : 0, along(dim, call.size)};
  }

  // Keys' cubic convolution, with torch's parameter.
  ROI_OPS_INLINE CubicTaps<T> taps(int pixel) const {
    constexpr T kA = -0.75;
    const T position = static_cast<T>(cells) / static_cast<T>(pixels) * (static_cast<T>(pixel) + T(0.5)) - T(0.5);
    const T below = std::floor(position);
    const T t = position - below;
    const auto near = [](T x) { return ((kA + 2) * x - (kA + 3)) * x * x + 1; };
    const auto far = [](T x) { return ((kA * x - 5 * kA) * x + 8 * kA) * x - 4 * kA; };
    return {{far(t + 1), near(t), near(1 - t), far(1 - t + 1)}, static_cast<int>(below) - 1};
  }

  ROI_OPS_INLINE T coordinate(int pixel) const {
    return (static_cast<T>(pixel) + T(0.5)) * (length / static_cast<T>(pixels)) + start;
  }
};

// A NaN beats any number, as in torch.argmax.
template <class T>
ROI_OPS_INLINE bool exceeds(T value, T best) {
  return !(value <= best) && !std::isnan(best);
}

template <class T>
struct Peak {
  T value = T(-INFINITY);
  int pixel = 0;  // in row-major order

  ROI_OPS_INLINE Peak best_with(Peak other) const {
    return exceeds(other.value, value) || (!exceeds(value, other.value) && other.pixel < pixel) ? other : *this;
  }
};

template <class T>
struct KeypointBox {
  KeypointAxis<T> y;
  KeypointAxis<T> x;

  ROI_OPS_INLINE KeypointBox(const KeypointCall& call, int row)
      : y(KeypointAxis<T>::of(call, row, Dim::Y)), x(KeypointAxis<T>::of(call, row, Dim::X)) {
    if (y.pixels == 0) {
      x.pixels = 0;
    }
  }

  ROI_OPS_INLINE void write(const KeypointCall& call, int64_t plane, Peak<T> peak) const {
    T* keypoint = static_cast<T*>(call.keypoints) + 3 * plane;
    const bool valid = x.pixels > 0;
    keypoint[0] = valid ? x.coordinate(peak.pixel % x.pixels) : T(NAN);
    keypoint[1] = valid ? y.coordinate(peak.pixel / x.pixels) : T(NAN);
    keypoint[2] = valid ? T(1) : T(NAN);
    static_cast<T*>(call.scores)[plane] = valid && !std::isnan(peak.value) ? peak.value : T(NAN);
  }
};

}  // namespace roi_ops
