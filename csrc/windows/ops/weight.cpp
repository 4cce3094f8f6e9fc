// The derivatives of `windows` and `windows_transpose` with respect to their weight. They run in pieces, unless they
// are differentiated in turn, for which autograd would keep the values of every piece.
#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/linear.h"
#include "windows/ops/formulas.h"

namespace roi_ops {
namespace {

void check_weighted(const at::Tensor& input, std::string_view name, const WindowOptions& options,
                    const at::Tensor& weight) {
  check_dense(weight, "weight");
  check_inexact(weight, "weight", "a derivative");
  check_window_values(input, name, options, /*mean=*/false, weight);
}

template <bool Differentiable>
at::Tensor weight_backward(const at::Tensor& image, const at::Tensor& windows, const at::Tensor& weight,
                           at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding, at::IntArrayRef stride,
                           at::IntArrayRef dilation, std::string_view layout, bool mean,
                           at::OptionalIntArrayRef padding_after) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, "zeros"};
  check_weighted(image, "input", options, weight);
  const WindowShape shape = WindowShape::from_image(image, options);
  check_shape(windows, "windows", shape.of_windows());
  check_dtype(windows, "windows", image.scalar_type());
  check_same_device(windows, "windows", image, "input");
  if (!Differentiable && image.is_meta()) {
    return allocate_result(weight.sym_sizes(), weight.options());
  }
  return WeightedWindows(shape, image, weight, mean, Differentiable).gradient(image, windows);
}

// `input` is the image, or with `output_size` the windows.
template <bool Differentiable>
at::Tensor weight_tangent(const at::Tensor& input, const at::Tensor& tangent, const at::Tensor& weight,
                          at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding, at::IntArrayRef stride,
                          at::IntArrayRef dilation, std::string_view layout, bool mean,
                          at::OptionalIntArrayRef padding_after, at::OptionalSymIntArrayRef output_size) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, "zeros"};
  check_weighted(input, "input", options, weight);
  check_shape(tangent, "tangent", weight.sym_sizes());
  TORCH_CHECK_TYPE(tangent.is_floating_point(), "tangent must have a float dtype, but has ",
                   dtype_name(tangent.scalar_type()));
  check_same_device(tangent, "tangent", weight, "weight");
  const WindowShape shape =
      output_size ? WindowShape::from_windows(input, *output_size, options) : WindowShape::from_image(input, options);
  if (!Differentiable && input.is_meta()) {
    return allocate_result(output_size ? shape.of_image() : shape.of_windows(), input.options());
  }
  const at::Tensor values = is_float8(input) ? input.to(at::kFloat) : input;
  const WeightedWindows call(shape, values, weight, mean, Differentiable);
  return (output_size ? call.fold(values, tangent) : call.unfold(values, tangent)).to(input.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  const std::string shared = c10::str("Tensor weight, ", kWindowsSchema, ", int[]? padding_after");
  define_operator(library, c10::str("windows_weight_backward(Tensor input, Tensor windows, ", shared, ") -> Tensor"),
                  TORCH_FN(weight_backward<false>),
                  autograd_through(c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(weight_backward<true>))));
  define_operator(
      library,
      c10::str("windows_weight_tangent(Tensor input, Tensor tangent, ", shared, ", SymInt[]? output_size) -> Tensor"),
      TORCH_FN(weight_tangent<false>),
      autograd_through(c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(weight_tangent<true>))));
}

}  // namespace roi_ops
