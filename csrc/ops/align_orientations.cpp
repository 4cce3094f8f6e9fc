// The second step of RiRoIAlign, its transpose, and its derivatives with respect to the angles.
#include <c10/core/DeviceGuard.h>
#include <c10/util/MathConstants.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "ops/common/boxes.h"

namespace roi_ops {
namespace {

struct Turning {
  const at::Tensor& boxes;
  int64_t orientations;
  bool degrees;

  void check(const at::Tensor& pooled, std::string_view name) const {
    check_rank(pooled, name, 4, "(K, C, height, width)");
    check_floating(pooled, name);
    check_boxes(boxes, std::nullopt, pooled, name, BoxForm::Rotated);
    check_shape(boxes, "boxes", {pooled.sym_size(0), boxes.sym_size(1)}, ", a row for each of " + std::string(name));
    TORCH_CHECK_VALUE(orientations >= 1 && orientations <= kMaxCount, "orientations must be from 1 to ", kMaxCount,
                      ", but is ", orientations);
    TORCH_CHECK_VALUE(holds((pooled.sym_size(1) % orientations).sym_eq(0)), "orientations, ", orientations,
                      ", must divide the channels, but there are ", pooled.sym_size(1));
  }

  void check_for_derivative(const at::Tensor& input) const {
    check(input, "input");
    TORCH_CHECK_TYPE(boxes.is_floating_point(), "boxes must have a float dtype to have a derivative, but has ",
                     dtype_name(boxes.scalar_type()));
  }

  // `factor` and `result` are dense, and in the layout of `input` if they have its shape.
  void run(TurnPass pass, const at::Tensor& input, const at::Tensor& factor, const at::Tensor& result) const {
    if (input.is_meta() || input.numel() == 0) {
      return;
    }
    const c10::DeviceGuard guard(input.device());
    const HeldBoxes held(boxes, std::nullopt);
    const at::MemoryFormat format = layout_of(input);
    const at::Tensor dense = input.contiguous(format);
    const int64_t bins = input.size(2) * input.size(3);
    engines::turn_channels(
        {"align_orientations", input},
        {pass, held.table(), dense.const_data_ptr(), factor.defined() ? factor.const_data_ptr() : nullptr,
         result.mutable_data_ptr(), input.size(1) * bins, format == at::MemoryFormat::Contiguous ? bins : 1,
         static_cast<int>(orientations), degrees ? 360 : 2 * c10::pi<double>});
  }
};

template <TurnPass Pass>
at::Tensor align_orientations(const at::Tensor& input, const at::Tensor& boxes, int64_t orientations, bool degrees) {
  const Turning turning = {boxes, orientations, degrees};
  turning.check(input, Pass == TurnPass::Forward ? "input" : "grad");
  at::Tensor result = allocate_result(input.sym_sizes(), input.options(), layout_of(input));
  turning.run(Pass, input, {}, result);
  return result;
}

at::Tensor angle_gradient(const at::Tensor& grad, const at::Tensor& boxes, int64_t orientations, bool degrees,
                          const at::Tensor& input) {
  const Turning turning = {boxes, orientations, degrees};
  turning.check_for_derivative(input);
  check_shape(grad, "grad", input.sym_sizes());
  check_dtype(grad, "grad", input.scalar_type());
  check_same_device(grad, "grad", input, "input");
  if (input.is_meta()) {
    return allocate_result(boxes.sym_sizes(), boxes.options());
  }
  const at::Tensor sums = input.new_zeros(boxes.sizes(), compute_dtype(input));
  turning.run(TurnPass::Gradient, input, grad.contiguous(layout_of(input)), sums);
  return sums.to(boxes.scalar_type());
}

at::Tensor angle_tangent(const at::Tensor& tangent, const at::Tensor& boxes, int64_t orientations, bool degrees,
                         const at::Tensor& input) {
  const Turning turning = {boxes, orientations, degrees};
  turning.check_for_derivative(input);
  check_shape(tangent, "tangent", boxes.sym_sizes());
  check_floating(tangent, "tangent");
  check_same_device(tangent, "tangent", input, "input");
  at::Tensor result = allocate_result(input.sym_sizes(), input.options(), layout_of(input));
  if (!input.is_meta()) {
    turning.run(TurnPass::Tangent, input, tangent.to(compute_dtype(input)).contiguous(), result);
  }
  return result;
}

at::Tensor call_angle_derivative(const char* name, c10::IValue factor, torch::jit::Stack arguments, c10::IValue input) {
  arguments.front() = std::move(factor);
  arguments.push_back(std::move(input));
  return call_by_name(name, std::move(arguments));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  using torch::jit::Stack;
  static constexpr const char* kGradient = "roi_ops::align_orientations_boxes_backward";
  const auto same_arguments = [](Stack& /*arguments*/) {};
  const std::string shared = "Tensor boxes, int orientations, bool degrees";
  define_operator(library, "align_orientations(Tensor input, " + shared + ") -> Tensor",
                  TORCH_FN(align_orientations<TurnPass::Forward>),
                  linear_autograd({"roi_ops::align_orientations_backward", same_arguments, /*parameter=*/1,
                                   [](const Stack& transposed, const c10::IValue& input) {
                                     return call_angle_derivative(kGradient, transposed.front(), transposed, input);
                                   },
                                   [](const Stack& arguments, const at::Tensor& tangent) {
                                     return call_angle_derivative("roi_ops::align_orientations_boxes_tangent", tangent,
                                                                  arguments, arguments.front());
                                   }}));
  define_operator(library, "align_orientations_backward(Tensor grad, " + shared + ") -> Tensor",
                  TORCH_FN(align_orientations<TurnPass::Transposed>),
                  linear_autograd({"roi_ops::align_orientations", same_arguments, /*parameter=*/1,
                                   [](const Stack& transposed, const c10::IValue& grad) {
                                     return call_angle_derivative(kGradient, grad, transposed, transposed.front());
                                   }}));
  define_operator(library, "align_orientations_boxes_backward(Tensor grad, " + shared + ", Tensor input) -> Tensor",
                  TORCH_FN(angle_gradient), torch::autograd::autogradNotImplementedFallback());
  define_operator(library, "align_orientations_boxes_tangent(Tensor tangent, " + shared + ", Tensor input) -> Tensor",
                  TORCH_FN(angle_tangent), torch::autograd::autogradNotImplementedFallback());
}

}  // namespace roi_ops
