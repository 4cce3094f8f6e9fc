// Sliding windows and their transpose, in three layouts. With O windows of k taps along each axis:
//   "windows"  (N, C, *size)     <-> (N, C, *O, *k)
//   "columns"  (N, C, *size)     <-> (N, C * prod(k), prod(O))
//   "packed"   (N, H, C/4, W, 4) <-> (N, OH, C/4, OW, kh, kw, 4)
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "geometry/windows/totals.h"
#include "ops/common/window_shape.h"
#include "ops/common/window_weight.h"
#include "select/cuda/windows.h"

namespace roi_ops {
namespace {

// `padding` is None for "same". With `mean`, each pixel counts once in total, however many windows read it.
constexpr const char* kWindowsSchema =
    "int[] kernel_size, int[]? padding, int[] stride, int[] dilation, str layout, bool mean";
// `padding_after` is None for as much as `padding`. `weight` multiplies each window, and a mean divides by its total.
constexpr const char* kWindowsOptions = R"(int[]? padding_after=None, str padding_mode="zeros", Tensor? weight=None)";

// An engine's call, with the tensors that it points to.
struct HeldWindows {
  Windows<int64_t> call;
  at::Tensor weight;

  // A complex number is two elements of one pixel to the engines.
  HeldWindows(const WindowShape& shape, const at::Tensor& image, const void* windows, bool mean,
              const at::Tensor& given_weight)
      : call(shape.geometry(image.is_complex() ? 2 : 1)) {
    call.mean = mean;
    call.image = const_cast<void*>(image.const_data_ptr());
    call.windows = const_cast<void*>(windows);
    if (given_weight.defined()) {
      weight = given_weight.to(compute_dtype(image));
      weight = (call.depth == 1 ? weight : weight.reshape({-1, 1}).expand({-1, call.depth})).contiguous();
      call.weight = weight.const_data_ptr();
    }
  }
};

// torch has no arithmetic for these, and does not promote them.
bool is_float8(const at::Tensor& tensor) {
  return tensor.element_size() == 1 && tensor.is_floating_point();
}

// Gives `call` the totals that it divides by, or in place of its image that image over them. The result holds those.
at::Tensor prepare_mean(const at::Tensor& image, Windows<int64_t>& call) {
  const bool divides = image.is_cuda() && select::cuda_divides_first(call);
  const Windows<int64_t> first = divides ? call : WindowTotals(call).table;
  // With no weight to follow, the division is the one rounding.
  const at::ScalarType dtype =
      divides && call.weight == nullptr ? c10::toRealValueType(image.scalar_type()) : compute_dtype(image);
  at::Tensor result = allocate_result({first.planes * first.image_plane}, image.options().dtype(dtype));
  engines::normalize({"windows", image}, first, result.mutable_data_ptr());
  if (divides) {
    call.image = result.mutable_data_ptr();
    call.divided = true;
    call.mean = false;
  } else {
    call.totals = result.const_data_ptr();
  }
  return result;
}

at::Tensor copy_windows(const at::Tensor& input, const WindowShape& shape, bool mean, const at::Tensor& weight) {
  if ((mean || weight.defined()) && is_float8(input)) {
    return copy_windows(input.to(at::kFloat), shape, mean, weight).to(input.scalar_type());
  }
  at::Tensor windows = allocate_result(shape.of_windows(), input.options());
  if (!windows.is_meta() && windows.numel() > 0) {
    const c10::DeviceGuard guard(input.device());
    const at::Tensor image = engines::contiguous(input);
    HeldWindows held(shape, image, windows.mutable_data_ptr(), mean, weight);
    const at::Tensor divisor = mean ? prepare_mean(image, held.call) : at::Tensor();
    engines::unfold({"windows", image}, held.call);
  }
  return windows;
}

at::Tensor sum_windows(const at::Tensor& input, const WindowShape& shape, bool mean, const at::Tensor& weight) {
  if (is_float8(input)) {
    return sum_windows(input.to(at::kFloat), shape, mean, weight).to(input.scalar_type());
  }
  at::Tensor image = allocate_result(shape.of_image(), input.options());
  if (!image.is_meta() && image.numel() > 0) {
    const c10::DeviceGuard guard(input.device());
    const at::Tensor windows = input.contiguous();
    const HeldWindows held(shape, image, windows.const_data_ptr(), mean, weight);
    engines::fold({"windows_transpose", image}, held.call);
  }
  return image;
}

void check_inexact(const at::Tensor& tensor, std::string_view name, std::string_view setting) {
  TORCH_CHECK_TYPE(tensor.is_floating_point() || tensor.is_complex(), name,
                   " must have a floating-point or complex dtype for ", setting, ", but has ",
                   dtype_name(tensor.scalar_type()));
}

void check_values(const at::Tensor& tensor, std::string_view name, const WindowOptions& options, bool mean,
                  const at::Tensor& weight) {
  check_dense(tensor, name);
  if (!mean && !weight.defined()) {
    return;
  }
  check_inexact(tensor, name, mean ? "reduce='mean'" : "a weight");
  TORCH_CHECK_VALUE(options.padding_mode == "zeros", "padding_mode must be 'zeros' beside a mean or a weight, but is '",
                    options.padding_mode, "'");
  if (weight.defined()) {
    check_dense(weight, "weight");
    TORCH_CHECK_TYPE(!weight.is_complex(), "weight must have a real dtype, but has ", dtype_name(weight.scalar_type()));
    check_same_device(weight, "weight", tensor, name);
    const SymShape kernel(options.kernel_size.begin(), options.kernel_size.end());
    // A bad kernel_size gets its own error, from the shape.
    if (std::all_of(options.kernel_size.begin(), options.kernel_size.end(), [](int64_t taps) { return taps > 0; })) {
      check_shape(weight, "weight", kernel, ", a value for each tap of the kernel");
    }
  }
}

at::Tensor windows(const at::Tensor& input, at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding,
                   at::IntArrayRef stride, at::IntArrayRef dilation, std::string_view layout, bool mean,
                   at::OptionalIntArrayRef padding_after, std::string_view padding_mode,
                   const std::optional<at::Tensor>& optional_weight) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, padding_mode};
  const at::Tensor weight = optional_weight.value_or(at::Tensor());
  check_values(input, "input", options, mean, weight);
  return copy_windows(input, WindowShape::from_image(input, options), mean, weight);
}

at::Tensor windows_transpose(const at::Tensor& input, at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding,
                             at::IntArrayRef stride, at::IntArrayRef dilation, std::string_view layout, bool mean,
                             c10::SymIntArrayRef output_size, at::OptionalIntArrayRef padding_after,
                             std::string_view padding_mode, const std::optional<at::Tensor>& optional_weight) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, padding_mode};
  const at::Tensor weight = optional_weight.value_or(at::Tensor());
  const std::string_view name = layout == "columns" ? "input" : "windows";
  check_values(input, name, options, mean, weight);
  const WindowShape shape = WindowShape::from_windows(input, output_size, options);
  if (padding_mode != "zeros") {  // which only gradients need
    check_inexact(input, name, "a padding_mode");
  }
  return sum_windows(input, shape, mean, weight);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library, c10::str("windows(Tensor input, ", kWindowsSchema, ", ", kWindowsOptions, ") -> Tensor"),
                  TORCH_FN(windows),
                  linear_autograd({"roi_ops::windows_transpose", to_transpose_arguments, kWindowsArguments - 1,
                                   window_weight_gradient, window_weight_tangent}));
  define_operator(library,
                  c10::str("windows_transpose(Tensor input, ", kWindowsSchema, ", SymInt[] output_size, ",
                           kWindowsOptions, ") -> Tensor"),
                  TORCH_FN(windows_transpose),
                  linear_autograd({"roi_ops::windows", to_windows_arguments, kTransposeArguments - 1,
                                   window_weight_gradient, window_weight_tangent}));
}

}  // namespace roi_ops
