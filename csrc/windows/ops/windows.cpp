// Sliding windows and their transpose, in three layouts. With O windows of k taps along each axis:
//   "windows"  (N, C, *size)     <-> (N, C, *O, *k)
//   "columns"  (N, C, *size)     <-> (N, C * prod(k), prod(O))
//   "packed"   (N, H, C/4, W, 4) <-> (N, OH, C/4, OW, kh, kw, 4)
#include <ATen/ops/arange.h>
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "core/cuda/transpose.h"
#include "windows/geometry/totals.h"
#include "windows/ops/shape.h"
#include "windows/plan/plan.h"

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

// Gives `call` the totals that it divides by. The result holds them.
at::Tensor prepare_mean(const at::Tensor& image, Windows<int64_t>& call) {
  const Windows<int64_t> table = WindowTotals(call).table;
  at::Tensor totals = allocate_result({table.image_plane}, image.options().dtype(compute_dtype(image)));
  engines::run(engines::normalize, {"windows", image}, table, totals.mutable_data_ptr());
  call.totals = totals.const_data_ptr();
  return totals;
}

// Tensor::contiguous, but several times as fast for a channels_last image on CUDA.
at::Tensor contiguous_image(const at::Tensor& image) {
#ifdef ROI_OPS_WITH_CUDA
  if (image.is_cuda() && !image.is_contiguous() && image.is_contiguous(channels_last_format(image.dim()))) {
    constexpr int64_t kMinSide = 32;  // which fills half of the squares that the copy transposes
    const int64_t channels = image.size(1);
    const int64_t pixels = image.numel() / image.size(0) / channels;
    const auto size = static_cast<int>(image.element_size());
    if (size >= 2 && size <= 8 && std::min(channels, pixels) >= kMinSide &&
        std::max({image.size(0), channels, pixels}) <= kMaxCount) {
      at::Tensor result = image.new_empty(image.sizes());
      cuda::write_contiguous(image.const_data_ptr(), result.mutable_data_ptr(), static_cast<int>(image.size(0)),
                             static_cast<int>(channels), static_cast<int>(pixels), size);
      return result;
    }
  }
#endif
  return image.contiguous();
}

at::Tensor copy_windows(const at::Tensor& input, const WindowShape& shape, bool mean, const at::Tensor& weight) {
  if ((mean || weight.defined()) && is_float8(input)) {
    return copy_windows(input.to(at::kFloat), shape, mean, weight).to(input.scalar_type());
  }
  at::Tensor windows = allocate_result(shape.of_windows(), input.options());
  if (!windows.is_meta() && windows.numel() > 0) {
    const c10::DeviceGuard guard(input.device());
    const at::Tensor image = contiguous_image(input);
    HeldWindows held(shape, image, windows.mutable_data_ptr(), mean, weight);
    const at::Tensor divisor = mean ? prepare_mean(image, held.call) : at::Tensor();
    engines::run(engines::unfold, {"windows", image}, held.call);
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
    engines::run(engines::fold, {"windows_transpose", image}, held.call);
  }
  return image;
}

// The gradient of windows whose padding repeats pixels.
at::Tensor sum_padded_windows(const at::Tensor& input, const WindowShape& shape) {
  at::Tensor image = allocate_result(shape.of_image(), input.options());
  if (image.is_meta() || image.numel() == 0) {
    return image;
  }
  const WindowShape padded = shape.padded();
  double elements = 1;
  for (const c10::SymInt& size : padded.of_image()) {
    elements *= static_cast<double>(size.expect_int());
  }
  if (elements <= 2.0 * static_cast<double>(image.numel() + input.numel())) {
    return image.copy_(shape.add_padding_to_pixels(sum_windows(to_sum_dtype(input), padded, /*mean=*/false, {})));
  }
  // A few taps lie far out in the padding. In float64, index_put_ adds in a fixed order on both devices.
  const at::Tensor numbers = at::arange(image.numel(), image.options().dtype(at::kLong)).view_as(image);
  const at::Tensor terms = input.to(input.is_complex() ? at::kComplexDouble : at::kDouble);
  at::Tensor sums = terms.new_zeros({image.numel()});
  sums.index_put_({copy_windows(numbers, shape, /*mean=*/false, {})}, terms, /*accumulate=*/true);
  return image.copy_(sums.view_as(image));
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
    return sum_padded_windows(input, shape);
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

// Calls an operator of weight.cpp, with the settings and the weight from the arguments of either of these.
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
