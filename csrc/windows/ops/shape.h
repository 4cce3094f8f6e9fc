// The checked shapes of an image and its windows, in the layouts that windows.cpp lists.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "binding/checks.h"
#include "windows/geometry/windows.h"

namespace roi_ops {

using SymShape = c10::SmallVector<c10::SymInt, 8>;

struct WindowOptions {
  at::IntArrayRef kernel_size;
  at::OptionalIntArrayRef padding;  // none for "same"
  at::IntArrayRef stride;
  at::IntArrayRef dilation;
  std::string_view layout;
  at::OptionalIntArrayRef padding_after;  // none for as much as before
  std::string_view padding_mode;
};

// The arguments that the window operators share. `padding` is None for "same". With `mean`, each pixel counts once in
// total, however many windows read it.
constexpr const char* kWindowsSchema =
    "int[] kernel_size, int[]? padding, int[] stride, int[] dilation, str layout, bool mean";

// torch has no arithmetic for these, and does not promote them.
inline bool is_float8(const at::Tensor& tensor) {
  return tensor.element_size() == 1 && tensor.is_floating_point();
}

inline at::Tensor to_sum_dtype(const at::Tensor& tensor) {
  return tensor.to(tensor.is_complex() ? c10::toComplexType(compute_dtype(tensor)) : compute_dtype(tensor));
}

void check_inexact(const at::Tensor& tensor, std::string_view name, std::string_view setting);
// Checks an image or its windows against the options, and so the weight if there is one.
void check_window_values(const at::Tensor& tensor, std::string_view name, const WindowOptions& options, bool mean,
                         const at::Tensor& weight);

// The sizes of the axes that windows slide along.
SymShape spatial_size(const at::Tensor& image, std::string_view layout);

class WindowShape {
 public:
  // Checks the settings alone. The result has no sizes yet.
  static WindowShape with_layout(const WindowOptions& options);
  static WindowShape from_image(const at::Tensor& image, const WindowOptions& options);
  static WindowShape from_windows(const at::Tensor& windows, c10::SymIntArrayRef size, const WindowOptions& options);

  SymShape of_image() const;
  SymShape of_windows() const;
  SymShape spatial_size() const;
  int64_t taps() const;
  WindowShape one_plane() const;

  // For concrete sizes: the same windows on an image that includes the padding which they read.
  WindowShape padded() const;
  // Adds the padding of such an image to the pixels that it repeats, in place, and returns a view of those.
  at::Tensor add_padding_to_pixels(at::Tensor padded) const;

  // For concrete sizes. The engines see `parts` elements in each of the tensors'.
  Windows<int64_t> geometry(int64_t parts) const;

 private:
  enum class Layout : int8_t { Windows, Columns, Packed };

  struct Axis {
    c10::SymInt size;
    c10::SymInt padding;  // before the first pixel
    c10::SymInt windows;
    int64_t kernel;
    int64_t stride;
    int64_t dilation;

    bool is_trivial() const { return size == 1 && windows == 1 && kernel == 1 && padding == 0; }
  };

  WindowShape() = default;
  void slide(c10::SymIntArrayRef size, std::string_view size_name, const WindowOptions& options);
  void check_padding(const c10::SymInt& padding, const c10::SymInt& size, std::string_view size_name) const;
  size_t axis_count() const { return axes_.size(); }

  Layout layout_ = Layout::Windows;
  PaddingMode padding_mode_ = PaddingMode::Zeros;
  c10::SymInt images_ = 1;
  c10::SymInt channels_ = 1;
  c10::SmallVector<Axis, kWindowAxes> axes_;
};

}  // namespace roi_ops
