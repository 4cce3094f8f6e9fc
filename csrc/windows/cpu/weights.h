// The arithmetic of weights and means on the CPU, in forms that the compiler turns into vectors.
#pragma once

#include <c10/util/bit_cast.h>

#include "core/cpu/copy.h"
#include "windows/cpu/lines.h"
#include "windows/geometry/totals.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// A mask, since a condition would become a branch.
template <class T>
ROI_OPS_INLINE T zero_unless(bool keeps, T value) {
  return c10::bit_cast<T>(c10::bit_cast<LaneInt<T>>(value) & -static_cast<LaneInt<T>>(keeps));
}

// The weights of a run are a pointer to one for each element, or one of these two.
struct Unweighted {
  ROI_OPS_INLINE Unweighted operator+(int64_t /*offset*/) const { return *this; }
};

template <class T>
struct SameWeight {
  T value;  // not 0

  ROI_OPS_INLINE SameWeight operator+(int64_t /*offset*/) const { return *this; }
};

// Element `k` of a run, which may be a vector from there on.
template <class Value>
ROI_OPS_INLINE Value weighted(Unweighted /*weights*/, int64_t /*k*/, Value value) {
  return value;
}

template <class T, class Value>
ROI_OPS_INLINE Value weighted(SameWeight<T> weight, int64_t /*k*/, Value value) {
  return Value(weight.value) * value;
}

template <class T>
ROI_OPS_INLINE T weighted(const T* weights, int64_t k, T value) {
  return zero_unless(weights[k] != 0, weights[k] * value);  // a weight of 0 hides a NaN
}

template <class T>
ROI_OPS_INLINE Vec<T> weighted(const T* weights, int64_t k, Vec<T> values) {
  const Vec<T> own = load_lanes(weights + k);
  return (own * values) & (own != Vec<T>(0));
}

// Calls `body` with one of the weights, unless that is 0. Returns whether it did.
template <class Body>
ROI_OPS_INLINE bool with_weight(Unweighted weights, int64_t /*k*/, const Body& body) {
  body(weights);
  return true;
}

template <class T, class Body>
ROI_OPS_INLINE bool with_weight(const T* weights, int64_t k, const Body& body) {
  const T weight = weights[k];
  if (ROI_OPS_RARELY(weight == 0)) {
    return false;
  }
  body(SameWeight<T>{weight});
  return true;
}

// The weights of the taps of a line.
template <class T>
ROI_OPS_INLINE const T* line_weights(const Windows<int64_t>& call, int64_t tz, int64_t ty) {
  return static_cast<const T*>(call.weight) + tz * weight_stride(call, 0) + ty * weight_stride(call, 1);
}

// Two vectors are rounded to 16 bits for less than twice the cost of one.
template <class S>
ROI_OPS_INLINE void store_pair(S* to, Vec<float> first, Vec<float> second) {
  at::vec::convert_from_float<S>(first, second).store(to);
}

// Sets to[k] = map(k, from[k]), a vector at a time if the run has one. The last vector overlaps the one before.
template <class T, class From, class To, class Map>
ROI_OPS_INLINE void map_run(const From* from, To* to, int64_t count, const Map& map) {
  if constexpr (std::is_same_v<Compute<From>, T>) {
    if (count >= kLanes<T>) {
      const int64_t last = count - kLanes<T>;
      int64_t k = 0;
      if constexpr (sizeof(To) == 2) {
        for (; k + kLanes<T> <= last; k += 2 * kLanes<T>) {
          store_pair(to + k, map(k, load_lanes(from + k)), map(k + kLanes<T>, load_lanes(from + k + kLanes<T>)));
        }
      }
      for (; k < last; k += kLanes<T>) {
        store_lanes(to + k, map(k, load_lanes(from + k)));
      }
      if (k < count) {
        store_lanes(to + last, map(last, load_lanes(from + last)));
      }
      return;
    }
  }
  for (int64_t k = 0; k < count; ++k) {
    to[k] = converted<To>(map(k, static_cast<Compute<From>>(from[k])));
  }
}

// These give 0 where the total is.
template <class T, class Sum>
ROI_OPS_INLINE Sum divided(const T* totals, int64_t k, Sum sum) {
  return zero_unless(totals[k] != 0, sum / totals[k]);
}

template <class T>
ROI_OPS_INLINE Vec<T> divided(const T* totals, int64_t k, Vec<T> sums) {
  const Vec<T> own = load_lanes(totals + k);
  return (sums / own) & (own != Vec<T>(0));
}

template <class From, class To, class T>
ROI_OPS_INLINE void divide_run(const From* from, const T* totals, To* to, int64_t count) {
  map_run<T>(from, to, count,
             [totals](int64_t k, auto sum) C10_ALWAYS_INLINE_ATTRIBUTE { return divided(totals, k, sum); });
}

// Divides some columns of a row by call.totals. Those that no window reaches become 0.
template <class T, class From, class To>
ROI_OPS_INLINE void divide_row(const Windows<int64_t>& call, const WindowTotals& totals, int64_t pz, int64_t py,
                               Span columns, const From* from, To* to) {
  const TotalsRun slab = totals.run(call, 0, pz);
  const TotalsRun row = totals.run(call, 1, py);
  const auto elements_before = [&](int64_t column) { return (column - columns.begin) * call.depth; };
  int64_t column = columns.begin;
  while (slab.pixels > 0 && row.pixels > 0 && column < columns.end) {
    const TotalsRun run = totals.run(call, 2, column);
    const int64_t pixels = std::min(run.pixels, columns.end - column);
    if (pixels <= 0) {
      break;
    }
    divide_run(from + elements_before(column),
               static_cast<const T*>(call.totals) + slab.offset + row.offset + run.offset, to + elements_before(column),
               pixels * call.depth);
    column += pixels;
  }
  std::fill(to + elements_before(column), to + elements_before(columns.end), To(0));
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
