// The arithmetic of weights and means on the CPU, in forms that the compiler turns into vectors.
#pragma once

#include <c10/util/bit_cast.h>

#include "cpu/common/copy.h"
#include "cpu/windows/lines.h"
#include "geometry/windows/totals.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// A mask, since a condition would become a branch.
template <class T>
ROI_OPS_INLINE T zero_unless(bool keeps, T value) {
  return c10::bit_cast<T>(c10::bit_cast<LaneInt<T>>(value) & -static_cast<LaneInt<T>>(keeps));
}

// A weight of 0 hides a NaN.
template <class T>
ROI_OPS_INLINE T weighted(T weight, T value) {
  return zero_unless(weight != 0, weight * value);
}

template <class T>
ROI_OPS_INLINE Vec<T> weighted(Vec<T> weights, Vec<T> values) {
  return (weights * values) & (weights != Vec<T>(0));
}

// Points the taps of weight 0 at the padding.
template <class T>
ROI_OPS_INLINE void drop_unweighted(const std::vector<T>& weights, std::vector<uint32_t>& sources) {
  for (size_t k = 0; k < weights.size(); ++k) {
    sources[k] = weights[k] == 0 ? 0 : sources[k];
  }
}

// The weights of the taps of a line.
template <class T>
ROI_OPS_INLINE const T* line_weights(const Windows<int64_t>& call, int64_t tz, int64_t ty) {
  return static_cast<const T*>(call.weight) + tz * weight_stride(call, 0) + ty * weight_stride(call, 1);
}

// 0 where the total is. `from` may be `to`.
template <class From, class To, class T>
ROI_OPS_INLINE void divide_run(const From* from, const T* totals, To* to, int64_t count) {
  int64_t k = 0;
  if constexpr (sizeof(From) == 2) {  // the compiler does not widen these by itself
    for (; k + kLanes<T> <= count; k += kLanes<T>) {
      const Vec<T> total = load_lanes(totals + k);
      store_lanes(to + k, (load_lanes(from + k) / total) & (total != Vec<T>(0)));
    }
  }
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (; k < count; ++k) {
    to[k] = converted<To>(zero_unless(totals[k] != 0, static_cast<Compute<From>>(from[k]) / totals[k]));
  }
}

// Divides some columns of a row by call.totals. A pixel that no window reaches is left out.
template <class T, class From, class To>
ROI_OPS_INLINE void divide_row(const Windows<int64_t>& call, const WindowTotals& totals, int64_t pz, int64_t py,
                               Span columns, const From* from, To* to) {
  const TotalsRun slab = totals.run(call, 0, pz);
  const TotalsRun row = totals.run(call, 1, py);
  for (int64_t column = columns.begin; slab.pixels > 0 && row.pixels > 0 && column < columns.end;) {
    const TotalsRun run = totals.run(call, 2, column);
    const int64_t pixels = std::min(run.pixels, columns.end - column);
    if (pixels <= 0) {
      return;
    }
    const int64_t done = (column - columns.begin) * call.depth;
    divide_run(from + done, static_cast<const T*>(call.totals) + slab.offset + row.offset + run.offset, to + done,
               pixels * call.depth);
    column += pixels;
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
