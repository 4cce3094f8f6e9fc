// Sliding windows and their transpose, in three layouts. With O windows of k taps along each axis:
//   "windows"  (N, C, *size)     <-> (N, C, *O, *k)
//   "columns"  (N, C, *size)     <-> (N, C * prod(k), prod(O))
//   "packed"   (N, H, C/4, W, 4) <-> (N, OH, C/4, OW, kh, kw, 4)
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "windows/geometry/totals.h"
#include "windows/ops/formulas.h"
#include "windows/ops/shape.h"
#include "windows/plan/cpu.h"
#include "windows/plan/cuda.h"

namespace roi_ops {
namespace {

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

// The totals are in the type of sums, so beside few 16-bit values or sparse windows they can outweigh the tensors.
bool engine_fits(const at::Tensor& input, const WindowShape& shape, bool mean, bool unfolds) {
  const int64_t parts = input.is_complex() ? 2 : 1;
  Windows<int64_t> call = shape.geometry(parts);
  call.mean = mean;
  const int64_t size = input.element_size() / parts;
  const int64_t sum_size = select::compute_size(static_cast<int>(size));
  const int64_t room = call.planes * (call.image_plane + call.windows_plane) * size;
  if (input.is_cuda()) {
    return !unfolds || !mean || WindowTotals(call).table.image_plane * sum_size < room;
  }
  return select::cpu_weighting_values(call, unfolds, size < sum_size) * sum_size < room + select::kSpareWindowBytes;
}

// Whether a call goes to WeightedWindows instead.
bool goes_in_pieces(const at::Tensor& input, const WindowShape& shape, bool mean, const at::Tensor& weight,
                    bool unfolds) {
  return (mean || weight.defined()) && !input.is_meta() && input.numel() > 0 &&
         !engine_fits(input, shape, mean, unfolds);
}

at::Tensor copy_windows(const at::Tensor& input, const WindowShape& shape, bool mean, const at::Tensor& weight) {
  if ((mean || weight.defined()) && is_float8(input)) {
    return copy_windows(input.to(at::kFloat), shape, mean, weight).to(input.scalar_type());
  }
  if (goes_in_pieces(input, shape, mean, weight, /*unfolds=*/true)) {
    return WeightedWindows(shape, input, weight, mean, /*in_one_piece=*/false).unfold(input);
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
  if (goes_in_pieces(input, shape, mean, weight, /*unfolds=*/false)) {
    return WeightedWindows(shape, input, weight, mean, /*in_one_piece=*/false).fold(input);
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

at::Tensor windows(const at::Tensor& input, at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding,
                   at::IntArrayRef stride, at::IntArrayRef dilation, std::string_view layout, bool mean,
                   at::OptionalIntArrayRef padding_after, std::string_view padding_mode,
                   const std::optional<at::Tensor>& optional_weight) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, padding_mode};
  const at::Tensor weight = optional_weight.value_or(at::Tensor());
  check_window_values(input, "input", options, mean, weight);
  return copy_windows(input, WindowShape::from_image(input, options), mean, weight);
}

at::Tensor windows_transpose(const at::Tensor& input, at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding,
                             at::IntArrayRef stride, at::IntArrayRef dilation, std::string_view layout, bool mean,
                             c10::SymIntArrayRef output_size, at::OptionalIntArrayRef padding_after,
                             std::string_view padding_mode, const std::optional<at::Tensor>& optional_weight) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, padding_mode};
  const at::Tensor weight = optional_weight.value_or(at::Tensor());
  const std::string_view name = layout == "columns" ? "input" : "windows";
  check_window_values(input, name, options, mean, weight);
  const WindowShape shape = WindowShape::from_windows(input, output_size, options);
  if (padding_mode != "zeros") {  // which only gradients need
    check_inexact(input, name, "a padding_mode");
  }
  return sum_windows(input, shape, mean, weight);
}

// Places among the arguments. The weight comes last, and only the transpose has an output_size.
constexpr int kLayoutArgument = 5;
constexpr int kOutputSizeArgument = 7;
constexpr int kWindowsArguments = 10;
constexpr int kTransposeArguments = 11;

void to_transpose_arguments(torch::jit::Stack& arguments) {
  const SymShape size = spatial_size(arguments.front().toTensor(), arguments[kLayoutArgument].toStringView());
  arguments.emplace(arguments.begin() + kOutputSizeArgument, c10::SymIntArrayRef(size));
}

void to_windows_arguments(torch::jit::Stack& arguments) {
  arguments.erase(arguments.begin() + kOutputSizeArgument);
}

// Calls an operator of window_derivatives.cpp, with the settings and the weight from the arguments of either of these.
at::Tensor derivative(const char* name, const c10::IValue& first, const c10::IValue& second,
                      const torch::jit::Stack& arguments, std::optional<c10::IValue> output_size = std::nullopt) {
  torch::jit::Stack stack = {first, second, arguments.back()};
  stack.insert(stack.end(), arguments.begin() + 1, arguments.begin() + kOutputSizeArgument);
  stack.push_back(arguments[arguments.size() - 3]);
  if (output_size) {
    stack.push_back(std::move(*output_size));
  }
  return call_by_name(name, std::move(stack));
}

at::Tensor window_weight_gradient(const torch::jit::Stack& transposed, const c10::IValue& input) {
  const bool of_image = transposed.size() == kTransposeArguments;
  return derivative("roi_ops::windows_weight_backward", of_image ? input : transposed.front(),
                    of_image ? transposed.front() : input, transposed);
}

at::Tensor window_weight_tangent(const torch::jit::Stack& arguments, const at::Tensor& tangent) {
  return derivative("roi_ops::windows_weight_tangent", arguments.front(), tangent, arguments,
                    arguments.size() == kTransposeArguments ? arguments[kOutputSizeArgument] : c10::IValue());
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
