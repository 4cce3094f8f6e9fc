// Autograd for operators that are linear in their first argument, a tensor or a list of tensors.
//
// Such an operator and its transpose are each other's derivative, which gives every order with respect to that
// argument. The operator is also its own forward-mode derivative. One kernel serves them all.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <torch/library.h>

#include <functional>
#include <string>

namespace roi_ops {

struct LinearRule {
  // The name of the transposed operator. Its first argument is the gradient of this one's first result.
  std::string transpose;
  // Turns the arguments of a call into those of its transpose. The first is left to the caller.
  std::function<void(torch::jit::Stack& arguments)> transpose_arguments;

  // An optional tensor argument that gets a gradient too, although the operator is not linear in it.
  int parameter = -1;
  // Its gradient, from the arguments of the transposed call and the first argument of this one.
  std::function<at::Tensor(const torch::jit::Stack& transposed, const c10::IValue& input)> box_gradient;
  // Its share in the tangent of the result, from the arguments of this call and its own tangent. Optional.
  std::function<at::Tensor(const torch::jit::Stack& arguments, const at::Tensor& tangent)> box_tangent;

  // An optional argument that takes the second result of max mode, which makes the operator linear.
  int indices = -1;
  // An optional argument that makes the result bool, which has no derivative.
  int threshold = -1;
};

// Calls an operator through the dispatcher, and returns its first result, a tensor.
at::Tensor call_by_name(const char* name, torch::jit::Stack arguments);

// Whether a transform of torch.func is at work.
bool transforms_active();

// The kernel to register under the Autograd key.
torch::CppFunction linear_autograd(LinearRule rule);

// The same for an operator whose place a function of other operators takes, where there is a derivative to record.
torch::CppFunction autograd_through(c10::KernelFunction differentiable);
// That function is the first result of the operator `other`.
torch::CppFunction autograd_through(std::string other);

}  // namespace roi_ops
