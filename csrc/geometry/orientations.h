// The second step of RiRoIAlign: the channels of a pooled result, in groups of one for each orientation, turn with the
// angle of their box.
//
// In either layout a box's elements are consecutive groups of `period`, and a turn is a cyclic shift within each group.
// An element of the result mixes two such shifts.
#pragma once

#include "geometry/box.h"

namespace roi_ops {

enum class TurnPass : int8_t {
  Forward,
  Transposed,
  Tangent,   // the change of the result as the angles move along `factor`, which is (K, 6) in the compute type
  Gradient,  // of the angles, for the gradient `factor`; the result is (K, 6) in the compute type, and zero on entry
};

constexpr int kAngleColumn = 5;

struct TurnCall {
  TurnPass pass;
  BoxTable boxes;
  const void* input;
  const void* factor;
  void* result;
  int64_t box_elements;
  int64_t step;  // from one orientation to the next
  int orientations;
  double full_turn;  // in the unit of the angles

  ROI_OPS_INLINE int64_t period() const { return step * orientations; }
  ROI_OPS_INLINE int64_t angle_index(int64_t row) const { return row * box_columns(BoxForm::Rotated) + kAngleColumn; }
};

template <class T>
struct Turn {
  int64_t shifts[2];  // within the period
  T weights[2];
  int64_t period;

  // From an element at `place` in its group to its k-th source.
  ROI_OPS_INLINE int64_t distance(int k, int64_t place) const {
    return place + shifts[k] < period ? shifts[k] : shifts[k] - period;
  }
};

template <class T>
ROI_OPS_INLINE Turn<T> turn_of_box(const TurnCall& call, int row) {
  const int count = call.orientations;
  const T angle =
      std::isfinite(box_entry(call.boxes, row, kAngleColumn)) ? coordinate<T>(call.boxes, row, kAngleColumn) : T(0);
  // Keep mmcv's roundings: the result jumps at whole steps, where right angles lie.
  const auto steps = static_cast<T>(saturated(angle * static_cast<T>(count)) / call.full_turn);
  const T whole = std::floor(steps);
  const T fraction = steps - whole;
  const auto turned = static_cast<int>(std::fmod(static_cast<double>(whole), static_cast<double>(count)));
  const auto shift = [&](int back) {
    return ((call.pass == TurnPass::Transposed ? back : -back) + 2 * count) % count * call.step;
  };
  Turn<T> turn = {{shift(turned), shift(turned - 1)}, {1 - fraction, fraction}, call.period()};
  if (call.pass == TurnPass::Tangent || call.pass == TurnPass::Gradient) {
    const T tangent = call.pass == TurnPass::Tangent ? static_cast<const T*>(call.factor)[call.angle_index(row)] : T(1);
    const bool padding = box_entry(call.boxes, row, 0) == -1;
    turn.weights[1] = padding ? T(0) : tangent * static_cast<T>(count / call.full_turn);
    turn.weights[0] = -turn.weights[1];
  } else if (fraction == 0 || fraction == 1) {  // a channel of weight 0 is not read
    turn.shifts[0] = turn.shifts[1] = fraction == 0 ? turn.shifts[0] : turn.shifts[1];
    turn.weights[0] = turn.weights[1] = T(0.5);
  }
  return turn;
}

// A bad box pools to NaN, and gets no gradient. Where a NaN has another cause, the pooling's own gradient reports it.
template <class T>
ROI_OPS_INLINE void store_angle_gradient(const TurnCall& call, int row, double sum) {
  static_cast<T*>(call.result)[call.angle_index(row)] = std::isnan(sum) ? T(0) : static_cast<T>(sum);
}

}  // namespace roi_ops
