// The second step of RiRoIAlign: the channels of a pooled result, in groups of one for each orientation, turn with the
// angle of their box. A turn is a cyclic shift within each group, and the result mixes the two nearest.
#pragma once

#include "regions/geometry/box.h"

namespace roi_ops {

constexpr int kMaxOrientations = 4096;
constexpr int kAngleColumn = 5;

struct Orientations {
  int count = 1;
  double full_turn = 0;  // in the unit of the angles
};

// The pooled values between the two steps are in the compute type, so that nothing is rounded twice.
struct TurnPass {
  bool transposed;  // it then writes those values, rather than reading them
  bool slope;       // the derivative with respect to the angle
};

// Strides of a tensor of boxes by channels by bins.
struct BinTensor {
  void* data;
  int64_t box;
  int64_t channel;
  int64_t bin;

  template <class S>
  ROI_OPS_INLINE S* at(int64_t row, int64_t c, int64_t b) const {
    return static_cast<S*>(data) + row * box + c * channel + b * bin;
  }
};

struct TurnCall {
  TurnPass pass;
  Orientations orientations;
  BoxTable boxes;
  BinTensor input;
  BinTensor result;
  int channels;
  int bins;
};

template <class T>
struct Turn {
  int shifts[2];
  T weights[2];
  int period;

  // From a channel at `place` in its group to its k-th source.
  ROI_OPS_INLINE int distance(int k, int place) const {
    return place + shifts[k] < period ? shifts[k] : shifts[k] - period;
  }
};

template <class T>
ROI_OPS_INLINE Turn<T> turn_of_box(const TurnCall& call, int row) {
  const auto [count, full_turn] = call.orientations;
  const T angle =
      std::isfinite(box_entry(call.boxes, row, kAngleColumn)) ? coordinate<T>(call.boxes, row, kAngleColumn) : T(0);
  // Keep mmcv's roundings: the result jumps at whole steps, where right angles lie.
  const auto steps = static_cast<T>(saturated(angle * static_cast<T>(count)) / full_turn);
  const T whole = std::floor(steps);
  const T fraction = steps - whole;
  const auto turned = static_cast<int>(std::fmod(static_cast<double>(whole), static_cast<double>(count)));
  const int sign = call.pass.transposed ? 1 : -1;
  Turn<T> turn = {{(sign * turned + 2 * count) % count, (sign * (turned - 1) + 2 * count) % count},
                  {1 - fraction, fraction},
                  count};
  if (call.pass.slope) {
    turn.weights[1] = static_cast<T>(count / full_turn);
    turn.weights[0] = -turn.weights[1];
  } else if (fraction == 0 || fraction == 1) {  // a channel of weight 0 is not read
    turn.shifts[0] = turn.shifts[1] = fraction == 0 ? turn.shifts[0] : turn.shifts[1];
    turn.weights[0] = turn.weights[1] = T(0.5);
  }
  return turn;
}

}  // namespace roi_ops
