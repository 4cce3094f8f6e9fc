// Derivatives of the window operators with respect to their weight. They are made of differentiable operators.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

namespace roi_ops {

// Turn the arguments of `windows` into those of `windows_transpose`, and back. The first is left as it is.
void to_transpose_arguments(torch::jit::Stack& arguments);
void to_windows_arguments(torch::jit::Stack& arguments);

// These are as in LinearRule, for either operator.
at::Tensor window_weight_gradient(const torch::jit::Stack& transposed, const c10::IValue& input);
at::Tensor window_weight_tangent(const torch::jit::Stack& arguments, const at::Tensor& tangent);

// The weight comes last.
constexpr int kWindowsArguments = 10;
constexpr int kTransposeArguments = 11;

}  // namespace roi_ops
