#include "windows/ops/shape.h"

#include <c10/util/safe_numerics.h>

#include <numeric>

#include "binding/checks.h"
#include "binding/library.h"

namespace roi_ops {
namespace {

constexpr int64_t kPack = 4;
constexpr int64_t kMaxSetting = int64_t{1} << 30;  // keeps the products of two settings within int64

void check_settings(at::IntArrayRef values, std::string_view name, size_t axes, int64_t least) {
  TORCH_CHECK_VALUE(values.size() == axes, name, " must have a value for each of the ", axes, " spatial axes, but is ",
                    values);
  for (const int64_t value : values) {
    TORCH_CHECK_VALUE(value >= least && value <= kMaxSetting, name, " must be from ", least, " to ", kMaxSetting,
                      ", but is ", values);
  }
}

PaddingMode padding_mode_of(std::string_view name) {
  for (const auto& [known, mode] :
       {std::pair{"zeros", PaddingMode::Zeros}, std::pair{"reflect", PaddingMode::Reflect},
        std::pair{"replicate", PaddingMode::Replicate}, std::pair{"circular", PaddingMode::Circular}}) {
    if (name == known) {
      return mode;
    }
  }
  C10_THROW_ERROR(ValueError,
                  c10::str("padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular', but is '", name, "'"));
}

}  // namespace

void check_inexact(const at::Tensor& tensor, std::string_view name, std::string_view setting) {
  TORCH_CHECK_TYPE(tensor.is_floating_point() || tensor.is_complex(), name,
                   " must have a floating-point or complex dtype for ", setting, ", but has ",
                   dtype_name(tensor.scalar_type()));
}

void check_window_values(const at::Tensor& tensor, std::string_view name, const WindowOptions& options, bool mean,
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

SymShape spatial_size(const at::Tensor& image, std::string_view layout) {
  if (layout == "packed") {
    return {image.sym_size(1), image.sym_size(3)};
  }
  return {image.sym_sizes().begin() + 2, image.sym_sizes().end()};
}

WindowShape WindowShape::with_layout(const WindowOptions& options) {
  const std::string_view layout = options.layout;
  TORCH_CHECK_VALUE(layout == "windows" || layout == "columns" || layout == "packed",
                    "layout must be 'windows', 'columns' or 'packed', but is '", layout, "'");
  const size_t axes = layout == "packed" ? 2 : std::clamp<size_t>(options.kernel_size.size(), 1, kWindowAxes);
  check_settings(options.kernel_size, "kernel_size", axes, 1);
  check_settings(options.stride, "stride", axes, 1);
  check_settings(options.dilation, "dilation", axes, 1);
  if (options.padding.has_value()) {
    check_settings(*options.padding, "padding", axes, 0);
  }
  if (options.padding_after.has_value()) {
    TORCH_CHECK_VALUE(options.padding.has_value(), "padding_after must be None where padding is, for 'same'");
    check_settings(*options.padding_after, "padding", axes, 0);
  }
  uint64_t taps = 0;
  TORCH_CHECK_VALUE(!c10::safe_multiplies_u64(options.kernel_size, &taps) && taps <= kMaxSetting,
                    "kernel_size must have at most ", kMaxSetting, " elements in all, but is ", options.kernel_size);
  WindowShape shape;
  shape.padding_mode_ = padding_mode_of(options.padding_mode);
  if (layout != "windows") {
    shape.layout_ = layout == "columns" ? Layout::Columns : Layout::Packed;
  }
  for (size_t axis = 0; axis < axes; ++axis) {
    shape.axes_.push_back({0, 0, 0, options.kernel_size[axis], options.stride[axis], options.dilation[axis]});
  }
  return shape;
}

std::string window_settings_error(const Ints& kernel_size, const std::optional<Ints>& padding, const Ints& stride,
                                  const Ints& dilation, const std::optional<Ints>& padding_after,
                                  const std::string& padding_mode) {
  const auto view = [](const std::optional<Ints>& ints) {
    return ints ? at::OptionalIntArrayRef(*ints) : std::nullopt;
  };
  try {
    WindowShape::with_layout(
        {kernel_size, view(padding), stride, dilation, "windows", view(padding_after), padding_mode});
    return "";
  } catch (const c10::ValueError& error) {
    return error.msg();
  }
}

void WindowShape::check_padding(const c10::SymInt& padding, const c10::SymInt& size, std::string_view size_name) const {
  TORCH_CHECK_VALUE(padding_mode_ != PaddingMode::Reflect || holds(padding.sym_lt(size)),
                    "padding_mode='reflect' needs less padding than the ", size_name,
                    " has pixels along an axis, but padding is ", padding, " beside ", size);
  TORCH_CHECK_VALUE(padding_mode_ != PaddingMode::Circular || holds(padding.sym_le(size)),
                    "padding_mode='circular' needs no more padding than the ", size_name,
                    " has pixels along an axis, but padding is ", padding, " beside ", size);
}

void WindowShape::slide(c10::SymIntArrayRef size, std::string_view size_name, const WindowOptions& options) {
  for (size_t index = 0; index < axes_.size(); ++index) {
    Axis& axis = axes_[index];
    axis.size = size[index];
    TORCH_CHECK_VALUE(holds(axis.size.sym_gt(0)) && axis.size.maybe_as_int().value_or(0) < kMaxSetting * kMaxSetting,
                      size_name, " must have positive spatial sizes that memory can hold, but has ", size);
    const int64_t span = axis.dilation * (axis.kernel - 1) + 1;
    if (!options.padding.has_value()) {
      // As many windows as strides fit; an odd pixel of padding goes at the end.
      axis.windows = (axis.size + (axis.stride - 1)) / axis.stride;
      const c10::SymInt both = ((axis.windows - 1) * axis.stride + span - axis.size).max(0);
      axis.padding = both / 2;
      check_padding(both - axis.padding, axis.size, size_name);
      continue;
    }
    const at::IntArrayRef before = *options.padding;
    const at::IntArrayRef after = options.padding_after.value_or(before);
    axis.padding = before[index];
    check_padding(std::max(before[index], after[index]), axis.size, size_name);
    const c10::SymInt room = axis.size + (before[index] + after[index]) - span;
    TORCH_CHECK_VALUE(holds(room.sym_ge(0)), "the window must fit in the padded ", size_name, ", but kernel_size ",
                      options.kernel_size, " with dilation ", options.dilation, " is larger than ", size,
                      " with padding ", before, before == after ? "" : c10::str(" before and ", after, " after"));
    axis.windows = room / axis.stride + 1;
  }
  // Sizes are multiplied before ATen gets to check them.
  double elements = static_cast<double>(taps()) * static_cast<double>(channels_.maybe_as_int().value_or(1));
  double windows = 1;
  for (const Axis& axis : axes_) {
    windows *= static_cast<double>(axis.windows.maybe_as_int().value_or(1));
  }
  TORCH_CHECK_VALUE(std::max(elements, 1.0) * windows < 0x1p61, "kernel_size, padding and stride give ", windows,
                    " windows of ", elements, " elements, more than memory can hold");
}

WindowShape WindowShape::from_image(const at::Tensor& image, const WindowOptions& options) {
  WindowShape shape = with_layout(options);
  const bool packed = shape.layout_ == Layout::Packed;
  if (packed) {
    check_rank(image, "input", 5, "(N, H, C/4, W, 4)");
    TORCH_CHECK_VALUE(holds(image.sym_size(4).sym_eq(kPack)),
                      "a packed input must have a last axis of 4, as (N, H, C/4, W, 4), but has shape ",
                      image.sym_sizes());
  } else {
    check_rank(image, "input", static_cast<int64_t>(2 + shape.axis_count()),
               "(N, C) and an axis for each entry of kernel_size");
  }
  shape.images_ = image.sym_size(0);
  shape.channels_ = image.sym_size(packed ? 2 : 1);
  shape.slide(roi_ops::spatial_size(image, options.layout), "input", options);
  return shape;
}

WindowShape WindowShape::from_windows(const at::Tensor& windows, c10::SymIntArrayRef size,
                                      const WindowOptions& options) {
  WindowShape shape = with_layout(options);
  const auto axes = static_cast<int64_t>(shape.axis_count());
  TORCH_CHECK_VALUE(size.size() == shape.axis_count(), "output_size must have a value for each of the ", axes,
                    " spatial axes, but is ", size);
  std::string_view name = "windows";
  if (shape.layout_ == Layout::Columns) {
    name = "input";
    check_rank(windows, name, 3, "(N, C * taps, windows)");
    TORCH_CHECK_VALUE(holds((windows.sym_size(1) % shape.taps()).sym_eq(0)), "input must have a multiple of ",
                      shape.taps(), " rows, the product of kernel_size, but has shape ", windows.sym_sizes());
    shape.channels_ = windows.sym_size(1) / shape.taps();
  } else if (shape.layout_ == Layout::Packed) {
    check_rank(windows, name, 7, "(N, OH, C/4, OW, kh, kw, 4)");
    shape.channels_ = windows.sym_size(2);
  } else {
    check_rank(windows, name, 2 + 2 * axes, "(N, C, *windows, *kernel_size)");
    shape.channels_ = windows.sym_size(1);
  }
  shape.images_ = windows.sym_size(0);
  shape.slide(size, "output_size", options);
  check_shape(windows, name, shape.of_windows(), " to match output_size, kernel_size, padding, stride and dilation");
  return shape;
}

int64_t WindowShape::taps() const {
  return std::accumulate(axes_.begin(), axes_.end(), int64_t{1},
                         [](int64_t product, const Axis& axis) { return product * axis.kernel; });
}

SymShape WindowShape::spatial_size() const {
  SymShape size;
  for (const Axis& axis : axes_) {
    size.push_back(axis.size);
  }
  return size;
}

WindowShape WindowShape::one_plane() const {
  WindowShape plane = *this;
  plane.images_ = plane.channels_ = 1;
  return plane;
}

WindowShape WindowShape::padded() const {
  WindowShape shape = *this;
  shape.padding_mode_ = PaddingMode::Zeros;
  for (Axis& axis : shape.axes_) {
    axis.size =
        (axis.padding + axis.size).max((axis.windows - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1);
    axis.padding = 0;
  }
  return shape;
}

at::Tensor WindowShape::add_padding_to_pixels(at::Tensor padded) const {
  for (size_t index = 0; index < axes_.size(); ++index) {
    const auto dim = static_cast<int64_t>(layout_ == Layout::Packed ? 2 * index + 1 : index + 2);
    const int64_t before = axes_[index].padding.expect_int();
    const int64_t size = axes_[index].size.expect_int();
    const int64_t end = before + size;
    const int64_t after = padded.size(dim) - end;
    const auto add = [&](int64_t to, int64_t from, int64_t count) {
      const at::Tensor terms = padded.narrow(dim, from, count);
      padded.narrow(dim, to, count).add_(padding_mode_ == PaddingMode::Reflect && count > 1 ? terms.flip(dim) : terms);
    };
    if (padding_mode_ == PaddingMode::Replicate) {
      // Pairwise sums do not drift and, unlike ATen's sum, give the same bits with any number of threads.
      for (int64_t left = before + 1; left > 1; left -= left / 2) {
        add(before + 1 - left / 2, before + 1 - left, left / 2);
      }
      for (int64_t left = after + 1; left > 1; left -= left / 2) {
        add(end - 1, end - 1 + left - left / 2, left / 2);
      }
    } else {
      const bool reflects = padding_mode_ == PaddingMode::Reflect;
      add(reflects ? before + 1 : size, 0, before);
      add(reflects ? end - 1 - after : before, end, after);
    }
    padded = padded.narrow(dim, before, size);
  }
  return padded;
}

SymShape WindowShape::of_image() const {
  if (layout_ == Layout::Packed) {
    return {images_, axes_[0].size, channels_, axes_[1].size, kPack};
  }
  SymShape shape = {images_, channels_};
  shape.append(spatial_size());
  return shape;
}

SymShape WindowShape::of_windows() const {
  if (layout_ == Layout::Packed) {
    return {images_, axes_[0].windows, channels_, axes_[1].windows, axes_[0].kernel, axes_[1].kernel, kPack};
  }
  SymShape shape = {images_, channels_};
  c10::SymInt count = 1;
  for (const Axis& axis : axes_) {
    shape.push_back(axis.windows);
    count *= axis.windows;
  }
  for (const Axis& axis : axes_) {
    shape.emplace_back(axis.kernel);
  }
  return layout_ == Layout::Columns ? SymShape{images_, channels_ * taps(), count} : shape;
}

Windows<int64_t> WindowShape::geometry(int64_t parts) const {
  const bool packed = layout_ == Layout::Packed;
  Windows<int64_t> call = {};
  // The kernels run along the last axis, so one of a single pixel is left out, as where a sequence poses as an image.
  size_t used = axes_.size();
  while (!packed && used > 1 && axes_[used - 1].is_trivial()) {
    --used;
  }
  for (size_t index = 0; index < used; ++index) {
    const Axis& axis = axes_[index];
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    call.axes[packed ? 2 * index : kWindowAxes - used + index] = {axis.size.expect_int(),
                                                                  axis.kernel,
                                                                  axis.stride,
                                                                  axis.dilation,
                                                                  axis.padding.expect_int(),
                                                                  axis.windows.expect_int(),
                                                                  axis.dilation / common,
                                                                  axis.stride / common};
  }
  call.planes = images_.expect_int() * (packed ? 1 : channels_.expect_int());
  if (packed) {  // the channels lie between the two axes: they are one more, with windows of one tap
    call.axes[1].size = call.axes[1].windows = channels_.expect_int();
  }
  for (const WindowAxis<int64_t>& axis : call.axes) {  // the mode matters only if the padding is read
    call.padding_mode = axis.padding > 0 || axis.last_position() >= axis.size ? padding_mode_ : call.padding_mode;
  }
  call.taps_outermost = layout_ == Layout::Columns;
  call.depth = parts * (packed ? kPack : 1);

  const auto lay_out = [&call](int64_t WindowAxis<int64_t>::* stride, int64_t WindowAxis<int64_t>::* count,
                               int64_t inner) {
    for (int a = kWindowAxes - 1; a >= 0; --a) {
      call.axes[a].*stride = inner;
      inner *= call.axes[a].*count;
    }
    return inner;
  };
  using Sliding = WindowAxis<int64_t>;
  const auto windows = [&](int64_t inner) { return lay_out(&Sliding::window_stride, &Sliding::windows, inner); };
  const auto taps = [&](int64_t inner) { return lay_out(&Sliding::tap_stride, &Sliding::kernel, inner); };
  call.image_plane = lay_out(&Sliding::pixel_stride, &Sliding::size, call.depth);
  call.windows_plane = call.taps_outermost ? taps(windows(call.depth)) : windows(taps(call.depth));
  return call;
}

}  // namespace roi_ops
