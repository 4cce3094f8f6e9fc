// One call of soft NMS as plain data, and the weight by which a kept box lowers another's score. Later choices depend
// on every bit of that, so all devices do the same operations, down to the exponential.
#pragma once

#include <cstring>
#include <limits>
#include <type_traits>

#include "iou/geometry.h"

namespace roi_ops {

// Of the candidates that take part. A group takes time in the square of its size.
constexpr int kMaxSoftGroup = 1 << 16;

enum class Decay : int8_t { Linear, Gaussian, Naive };

struct SoftNmsTotals {
  int64_t kept;
  int64_t largest_group;  // one that is over the limit keeps nothing
};

// Scores have the dtype of the boxes.
struct SoftNmsCall {
  BoxRows boxes;
  BoxFormat format;
  const void* scores;
  const int64_t* groups;  // sorted, or null for one group
  const int64_t* order;   // the row at each place of `groups`, rising within a group
  int max_kept;           // of a group
  Decay decay;
  double iou_threshold;
  double sigma;
  double min_score;
  void* new_scores;       // written only for the kept rows
  SoftNmsTotals* totals;  // starts as zeros

  // Adding 0 turns -0 into +0.
  template <class T>
  ROI_OPS_INLINE T score(int row) const {
    return static_cast<const T*>(scores)[row] + T(0);
  }
  ROI_OPS_INLINE int64_t group_at(int place) const { return groups == nullptr ? 0 : groups[place]; }
  ROI_OPS_INLINE int row_at(int place) const { return groups == nullptr ? place : static_cast<int>(order[place]); }
};

// e^-x for x >= 0, where V is T or a vector of them. Results below the normal numbers are 0.
template <class T, class V>
ROI_OPS_INLINE V exp_of_negated(V x) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<std::is_same_v<V, T>, std::conditional_t<sizeof(T) == 4, int32_t, int64_t>,
                                  decltype(V{} < V{})>;
  constexpr int kTerms = sizeof(T) == 4 ? 7 : 13;
  constexpr T kLog2High = 0.693359375;  // short, so that its multiples are exact
  constexpr T kLog2Low = T(-2.1219444005469058e-4);
  constexpr T kLargest = T((1 - Limits::min_exponent) * 0.693);
  // Adding this rounds to an integer, which then stands in the low bits as a biased exponent.
  constexpr T kRounder = T((int64_t{1} << (Limits::digits - 1)) + Limits::max_exponent - 1);
  const V bounded = lesser(x, V{} + kLargest);
  const V rounded = kRounder - bounded * T(1.4426950408889634);
  const V halvings = kRounder - rounded;
  const V rest = (halvings * kLog2High - bounded) + halvings * kLog2Low;
  V series = V{} + 1;
  ROI_OPS_UNROLL
  for (int n = kTerms; n > 0; --n) {  // Taylor's
    series = 1 + series * (rest * T(1.0 / n));
  }
  Bits bits;
  memcpy(&bits, &rounded, sizeof(bits));
  bits = (bits & (2 * Limits::max_exponent - 1)) << (Limits::digits - 1);
  V power;
  memcpy(&power, &bits, sizeof(power));
  return x < kLargest ? series * power : V{};
}

// The settings in the type of the scores.
template <class T>
struct DecayRule {
  Decay decay;
  T threshold;
  T sigma;
  T min_score;

  ROI_OPS_INLINE explicit DecayRule(const SoftNmsCall& call)
      : decay(call.decay),
        threshold(static_cast<T>(call.iou_threshold)),
        sigma(greater(static_cast<T>(call.sigma), std::numeric_limits<T>::min())),
        min_score(static_cast<T>(call.min_score)) {}

  // Scores only fall, so one under the least needs no removal: it is never taken.
  ROI_OPS_INLINE bool admits(T score) const { return score >= min_score; }

  // Exactly 1 for boxes that do not overlap.
  template <class V>
  ROI_OPS_INLINE V weight(V overlap) const {
    if (decay == Decay::Gaussian) {
      return exp_of_negated<T>(overlap * overlap / sigma);
    }
    return overlap >= threshold && overlap > 0 ? (decay == Decay::Linear ? 1 - overlap : V{}) : V{} + 1;
  }
};

}  // namespace roi_ops
