// When fold adds in float64, on either device.
#pragma once

#include <c10/core/ScalarType.h>

#include "core/blocked_sum.h"
#include "windows/geometry/windows.h"

namespace roi_ops::select {

// No other sum adds to its rounding error, so it may have twice the terms of a block (core/blocked_sum.h).
constexpr int kMaxFloat32Windows = 2 * kBlockTerms;

constexpr const char* kLongSumsReason = "so many windows read a pixel that a float32 sum would drift";

inline bool has_long_sums(const Windows<int64_t>& call, c10::ScalarType dtype) {
  int64_t terms = 1;
  for (const WindowAxis<int64_t>& axis : call.axes) {
    terms *= lesser(ceil_div(axis.kernel, axis.tap_step), axis.windows);
  }
  return c10::isFloatingType(dtype) && dtype != c10::kDouble && terms > kMaxFloat32Windows;
}

}  // namespace roi_ops::select
