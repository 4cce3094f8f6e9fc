// Argument checks. Each message names the argument, what is expected and what came. They work on symbolic sizes.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "core/portable.h"

namespace roi_ops {

using OptionalTensor = std::optional<at::Tensor>;

inline bool given(const OptionalTensor& tensor) {
  return tensor.has_value() && tensor->defined();
}

// `axes` spells the expected shape, such as "(N, C, H, W)".
void check_rank(const at::Tensor& tensor, std::string_view name, int64_t rank, std::string_view axes);
void check_shape(const at::Tensor& tensor, std::string_view name, c10::SymIntArrayRef shape,
                 std::string_view reason = "");
void check_dense(const at::Tensor& tensor, std::string_view name);
void check_floating(const at::Tensor& tensor, std::string_view name);
void check_dtype(const at::Tensor& tensor, std::string_view name, at::ScalarType dtype);
void check_same_device(const at::Tensor& tensor, std::string_view name, const at::Tensor& other,
                       std::string_view other_name);

// Sizes that a tensor could have.
void check_sizes(c10::SymIntArrayRef sizes, std::string_view name);

// Sizes for checking, with 1 for each that is symbolic. Those are checked when the traced graph runs.
at::DimVector known_sizes(c10::SymIntArrayRef sizes);

// One value for each of two axes, height first, from `least` to `most`.
PerAxis<int> checked_pair(at::IntArrayRef values, std::string_view name, int64_t least, int64_t most);

// A finite number that float32 can hold too.
double checked_finite(double value, std::string_view name);
double checked_positive(double value, std::string_view name);

inline bool is_feature_dtype(at::ScalarType dtype) {
  return dtype == at::kFloat || dtype == at::kDouble || dtype == at::kHalf || dtype == at::kBFloat16;
}

// That of coordinates and sums, for features like `tensor`.
inline at::ScalarType compute_dtype(const at::Tensor& tensor) {
  return c10::toRealValueType(tensor.scalar_type()) == at::kDouble ? at::kDouble : at::kFloat;
}

// The value of a variable of the environment. It is empty if that is unset or 0.
std::string_view environment(const char* name);

// As Python spells it.
std::string dtype_name(at::ScalarType dtype);

// Whether ROI_OPS_CHECK asks for checks of values that make a CUDA stream wait.
bool strict_checks();

// A condition on symbolic sizes, which is assumed and checked at run time if it depends on data.
inline bool holds(const c10::SymBool& condition) {
  return condition.expect_true(__FILE__, __LINE__);
}

}  // namespace roi_ops
