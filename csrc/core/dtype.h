// From a run-time dtype to the types that an engine is instantiated with.
#pragma once

#include <c10/core/ScalarType.h>

#include <stdexcept>
#include <type_traits>

namespace roi_ops {

// An element of a bool tensor. Any byte but 0 is true there, as 255 is in Pillow's images, so it is no C++ bool.
struct BoolByte {
  uint8_t byte;

  BoolByte() = default;
  C10_HOST_DEVICE C10_ALWAYS_INLINE explicit BoolByte(bool value) : byte(value ? 1 : 0) {}
  C10_HOST_DEVICE C10_ALWAYS_INLINE operator bool() const { return byte != 0; }
};

// Whether a storage type is one of the four float types.
template <class S>
constexpr bool kIsFloat = !std::is_integral_v<S> && !std::is_same_v<S, BoolByte>;

// Coordinates and sums for features stored as S.
template <class S>
using Compute = std::conditional_t<std::is_same_v<S, double>, double, float>;

// c10::elementSize would link to libtorch, for its error.
inline int element_size(c10::ScalarType dtype) {
#define ROI_OPS_SIZE_OF(Type, name) \
  case c10::ScalarType::name:       \
    return sizeof(Type);
  switch (dtype) {
    AT_FORALL_SCALAR_TYPES_WITH_COMPLEX_AND_QINTS(ROI_OPS_SIZE_OF)
    default:
      return 1;
  }
#undef ROI_OPS_SIZE_OF
}

// Calls `body` with a value of the storage type.
template <class Body>
void with_float_type(c10::ScalarType dtype, const Body& body) {
  switch (dtype) {
    case c10::kFloat:
      return body(float{});
    case c10::kDouble:
      return body(double{});
    case c10::kHalf:
      return body(c10::Half{});
    case c10::kBFloat16:
      return body(c10::BFloat16{});
    default:
      throw std::logic_error("roi_ops: an engine got a dtype that its operator should have refused");
  }
}

// The same for kernels that are built only for the types whose sums are float32.
template <class Body>
void with_float32_sums(c10::ScalarType dtype, const Body& body) {
  dtype == c10::kFloat ? body(float{}) : dtype == c10::kHalf ? body(c10::Half{}) : body(c10::BFloat16{});
}

// Calls `body` with an unsigned integer of 1, 2, 4 or 8 bytes.
template <class Body>
void with_bits_type(int bytes, const Body& body) {
  switch (bytes) {
    case 1:
      return body(uint8_t{});
    case 2:
      return body(uint16_t{});
    case 4:
      return body(uint32_t{});
    default:
      return body(uint64_t{});
  }
}

inline bool is_byte(c10::ScalarType dtype) {
  return dtype == c10::kByte || dtype == c10::kBool;
}

// The same for a map that is pooled.
template <class Body>
void with_map_type(c10::ScalarType dtype, const Body& body) {
  if (dtype == c10::kBool) {
    return body(BoolByte{});
  }
  dtype == c10::kByte ? body(uint8_t{}) : with_float_type(dtype, body);
}

}  // namespace roi_ops
