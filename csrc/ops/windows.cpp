// Sliding windows and their transpose, in three layouts. With O windows of k taps along each axis:
//   "windows"  (N, C, *size)     <-> (N, C, *O, *k)
//   "columns"  (N, C, *size)     <-> (N, C * prod(k), prod(O))
//   "packed"   (N, H, C/4, W, 4) <-> (N, OH, C/4, OW, kh, kw, 4)
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "ops/common/window_shape.h"

namespace roi_ops {
namespace {

// `padding` is None for "same". With `mean`, each pixel counts once in total, however many windows read it.
constexpr const char* kWindowsSchema =
    "int[] kernel_size, int[]? padding, int[] stride, int[] dilation, str layout, bool mean";
constexpr size_t kOwnArguments = 7;  // where the shared ones end

// A complex number is two elements of one pixel to the engines.
Windows<int64_t> describe_windows(const WindowShape& shape, const at::Tensor& image, const void* windows, bool mean) {
  Windows<int64_t> call = shape.geometry(image.is_complex() ? 2 : 1);
  call.mean = mean;
  call.image = const_cast<void*>(image.const_data_ptr());
  call.windows = const_cast<void*>(windows);
  return call;
}

at::Tensor copy_windows(const at::Tensor& input, const WindowShape& shape) {
  at::Tensor windows = allocate_result(shape.of_windows(), input.options());
  if (!windows.is_meta() && windows.numel() > 0) {
    const c10::DeviceGuard guard(input.device());
    const at::Tensor image = engines::contiguous(input);
    engines::unfold({"windows", image}, describe_windows(shape, image, windows.mutable_data_ptr(), false));
  }
  return windows;
}

// torch has no arithmetic for these, and does not promote them.
bool is_float8(const at::Tensor& tensor) {
  return tensor.element_size() == 1 && tensor.is_floating_point();
}

at::Tensor sum_windows(const at::Tensor& input, const WindowShape& shape, bool mean) {
  if (is_float8(input)) {
    return sum_windows(input.to(at::kFloat), shape, mean).to(input.scalar_type());
  }
  at::Tensor image = allocate_result(shape.of_image(), input.options());
  if (!image.is_meta() && image.numel() > 0) {
    const c10::DeviceGuard guard(input.device());
    const at::Tensor windows = input.contiguous();
    engines::fold({"windows_transpose", image}, describe_windows(shape, image, windows.const_data_ptr(), mean));
  }
  return image;
}

// Divides each pixel by the number of windows that read it.
at::Tensor shared_among_windows(const at::Tensor& input, const WindowShape& shape) {
  if (is_float8(input)) {
    return shared_among_windows(input.to(at::kFloat), shape).to(input.scalar_type());
  }
  const at::Tensor image = engines::contiguous(input);
  at::Tensor shares = image.is_same(input) ? allocate_result(shape.of_image(), input.options()) : image;
  if (shares.numel() > 0) {
    const c10::DeviceGuard guard(input.device());
    engines::normalize({"windows", image}, describe_windows(shape, image, nullptr, true), shares.mutable_data_ptr());
  }
  return shares;
}

void check_values(const at::Tensor& tensor, std::string_view name, bool mean) {
  check_dense(tensor, name);
  TORCH_CHECK_TYPE(!mean || tensor.is_floating_point() || tensor.is_complex(), name,
                   " must have a floating-point or complex dtype for reduce='mean', but has ",
                   dtype_name(tensor.scalar_type()));
}

at::Tensor windows(const at::Tensor& input, at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding,
                   at::IntArrayRef stride, at::IntArrayRef dilation, std::string_view layout, bool mean) {
  check_values(input, "input", mean);
  const WindowShape shape = WindowShape::from_image(input, {kernel_size, padding, stride, dilation, layout});
  return copy_windows(mean && !input.is_meta() ? shared_among_windows(input, shape) : input, shape);
}

at::Tensor windows_transpose(const at::Tensor& input, at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding,
                             at::IntArrayRef stride, at::IntArrayRef dilation, std::string_view layout, bool mean,
                             c10::SymIntArrayRef output_size) {
  check_values(input, layout == "columns" ? "input" : "windows", mean);
  return sum_windows(
      input, WindowShape::from_windows(input, output_size, {kernel_size, padding, stride, dilation, layout}), mean);
}

void to_transpose_arguments(torch::jit::Stack& arguments) {
  const auto size = spatial_size(arguments[0].toTensor(), arguments[5].toStringView());
  arguments.emplace_back(c10::SymIntArrayRef(size));
}

void to_forward_arguments(torch::jit::Stack& arguments) {
  arguments.resize(kOwnArguments);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library, c10::str("windows(Tensor input, ", kWindowsSchema, ") -> Tensor"), TORCH_FN(windows),
                  linear_autograd({"roi_ops::windows_transpose", to_transpose_arguments}));
  define_operator(library,
                  c10::str("windows_transpose(Tensor input, ", kWindowsSchema, ", SymInt[] output_size) -> Tensor"),
                  TORCH_FN(windows_transpose), linear_autograd({"roi_ops::windows", to_forward_arguments}));
}

}  // namespace roi_ops
