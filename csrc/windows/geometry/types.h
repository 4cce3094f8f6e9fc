// The types that the window engines move and add up.
#pragma once

#include "core/dtype.h"

namespace roi_ops {

// 16-bit floats add up in float32, integers wrap around, and bool adds up to "any".
template <class S>
using WindowSum = std::conditional_t<kIsFloat<S>, Compute<S>, std::conditional_t<std::is_integral_v<S>, S, uint8_t>>;

template <class Sum, class S>
C10_HOST_DEVICE inline Sum added(Sum sum, S value) {
  if constexpr (std::is_same_v<S, BoolByte>) {
    return sum | value.byte;
  } else {
    return sum + static_cast<WindowSum<S>>(value);
  }
}

// Signed integers add up to the same bits as unsigned ones.
template <class Body>
void with_summable_type(c10::ScalarType dtype, const Body& body) {
  if (dtype == c10::kBool) {
    body(BoolByte{});
  } else if (c10::isFloatingType(dtype)) {
    with_float_type(dtype, body);
  } else {
    with_bits_type(element_size(dtype), body);
  }
}

}  // namespace roi_ops
