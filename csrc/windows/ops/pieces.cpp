#include "windows/ops/pieces.h"

#include <c10/util/accumulate.h>

#include "binding/linear.h"

namespace roi_ops {
namespace {

// Swaps the last `count` dimensions with the `count` before them.
at::Tensor swap_last(at::Tensor tensor, size_t count) {
  const auto axes = static_cast<int64_t>(count);
  for (int64_t dim = -axes; dim < 0; ++dim) {
    tensor = tensor.transpose(dim - axes, dim);
  }
  return tensor;
}

}  // namespace

WindowPiece::WindowPiece(const WindowShape& shape)
    : layout_(shape.layout()), planes_(layout_ == WindowShape::Layout::Packed ? 3 : 2) {
  const auto known = [](const c10::SymInt& size) { return size.guard_int(__FILE__, __LINE__); };
  const SymShape image = shape.of_image();
  for (size_t dim = 0; dim < planes_; ++dim) {
    pixels_.push_back({0, known(image[planes_ == 3 ? 2 * dim : dim])});
  }
  windows_ = pixels_;
  for (const WindowShape::Axis& axis : shape.axes()) {
    axes_.push_back({axis.stride, axis.dilation, known(axis.padding)});
    pixels_.push_back({0, known(axis.size)});
    windows_.push_back({0, known(axis.windows)});
  }
  for (const WindowShape::Axis& axis : shape.axes()) {
    windows_.push_back({0, axis.kernel});
  }
  all_windows_ = windows_shape();
}

at::DimVector WindowPiece::lengths(size_t first, size_t end, const Spans& spans) {
  at::DimVector sizes;
  for (size_t dim = first; dim < end; ++dim) {
    sizes.push_back(spans[dim].size());
  }
  return sizes;
}

WindowPiece::Span WindowPiece::positions(size_t axis) const {
  const auto [stride, dilation, padding] = axes_[axis];
  const Span windows = windows_[planes_ + axis];
  const Span taps = windows_[planes_ + axes_.size() + axis];
  return {windows.begin * stride + taps.begin * dilation - padding,
          (windows.end - 1) * stride + (taps.end - 1) * dilation - padding + 1};
}

bool WindowPiece::crop() {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    Span& pixels = pixels_[planes_ + axis];
    const auto drop = [&](Span& steps, int64_t step) {
      const Span reach = positions(axis);
      const int64_t others = reach.size() - 1 - (steps.size() - 1) * step;
      steps = {steps.begin + ceil_div(std::max<int64_t>(pixels.begin - reach.begin - others, 0), step),
               steps.end - ceil_div(std::max<int64_t>(reach.end - others - pixels.end, 0), step)};
      return steps.size() > 0;
    };
    if (!drop(windows_[planes_ + axis], axes_[axis].stride) ||
        !drop(windows_[planes_ + axes_.size() + axis], axes_[axis].dilation)) {
      return false;
    }
    pixels = {std::max(pixels.begin, positions(axis).begin), std::min(pixels.end, positions(axis).end)};
  }
  return std::all_of(pixels_.begin(), pixels_.end(), [](Span span) { return span.size() > 0; });
}

template <class Body>
void WindowPiece::cut(Spans WindowPiece::* spans, size_t dim, int64_t parts, const Body& body) const {
  const Span all = (this->*spans)[dim];
  const int64_t length = std::max<int64_t>(all.size() / parts, 1);
  for (int64_t first = all.begin, left = ceil_div(all.size(), length); left > 0; --left) {
    WindowPiece piece = *this;
    const Span own = {first, first + ceil_div(all.end - first, left)};
    (piece.*spans)[dim] = own;
    if (dim < planes_) {
      piece.pixels_[dim] = piece.windows_[dim] = own;
    }
    body(piece);
    first = own.end;
  }
}

std::vector<WindowPiece> WindowPiece::bands(int64_t most_pixels, int64_t most_taps) const {
  const at::DimVector shape = image_shape();
  int64_t parts = ceil_div(c10::multiply_integers(shape), most_pixels);
  auto dim = static_cast<size_t>(std::find_if(shape.begin(), shape.end(), [](int64_t size) { return size > 1; }) -
                                 shape.begin());
  if (dim < planes_) {
    parts = std::max(parts, ceil_div(c10::multiply_integers(windows_shape()), most_taps));
  } else {
    dim = std::max_element(shape.begin(), shape.end()) - shape.begin();
  }
  if (parts <= 1) {
    return {*this};
  }
  std::vector<WindowPiece> all;
  cut(&WindowPiece::pixels_, dim, parts, [&](const WindowPiece& piece) {
    const std::vector<WindowPiece> own = piece.bands(most_pixels, most_taps);
    all.insert(all.end(), own.begin(), own.end());
  });
  return all;
}

std::vector<WindowPiece> WindowPiece::blocks(int64_t most_taps) const {
  WindowPiece cropped = *this;
  if (!cropped.crop()) {
    return {};
  }
  const at::DimVector shape = cropped.windows_shape();
  const int64_t parts = ceil_div(c10::multiply_integers(shape), most_taps);
  if (parts <= 1) {
    return {cropped};
  }
  std::vector<WindowPiece> all;
  const size_t longest = std::max_element(shape.begin(), shape.end()) - shape.begin();
  cropped.cut(&WindowPiece::windows_, longest, parts, [&](const WindowPiece& piece) {
    const std::vector<WindowPiece> own = piece.blocks(most_taps);
    all.insert(all.end(), own.begin(), own.end());
  });
  return all;
}

WindowPiece WindowPiece::first_plane() const {
  WindowPiece piece = *this;
  for (size_t dim = 0; dim < planes_; ++dim) {
    piece.pixels_[dim] = piece.windows_[dim] = {0, 1};
  }
  return piece;
}

at::Tensor WindowPiece::narrowed(at::Tensor tensor, c10::ArrayRef<Span> spans) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const Span span = spans[dim];
    tensor = tensor.sym_size(dim) == span.size() ? tensor : tensor.slice(dim, span.begin, span.end);
  }
  return tensor;
}

at::Tensor WindowPiece::pixels_of(const at::Tensor& image) const {
  return narrowed(planes_ == 3 ? image.permute({0, 2, 4, 1, 3}) : image, pixels_);
}

at::Tensor WindowPiece::pixels_of(const at::Tensor& values, const WindowPiece& band) const {
  Spans spans = pixels_;
  for (size_t dim = 0; dim < spans.size(); ++dim) {
    spans[dim] = {spans[dim].begin - band.pixels_[dim].begin, spans[dim].end - band.pixels_[dim].begin};
  }
  return narrowed(values, spans);
}

at::Tensor WindowPiece::windows_of(const at::Tensor& windows) const {
  return narrowed(planes_ == 3 ? windows.permute({0, 2, 6, 1, 3, 4, 5}) : from_columns(windows, all_windows_),
                  windows_);
}

at::Tensor WindowPiece::taps_of(const at::Tensor& weight) const {
  return weight.defined() ? narrowed(weight, c10::ArrayRef<Span>(windows_).slice(planes_ + axes_.size())) : weight;
}

at::Tensor WindowPiece::from_columns(const at::Tensor& columns, at::IntArrayRef shape) const {
  if (layout_ != WindowShape::Layout::Columns) {
    return columns.view(shape);
  }
  at::DimVector taps_first(shape);
  std::rotate(taps_first.begin() + 2, taps_first.end() - axes_.size(), taps_first.end());
  return swap_last(columns.view(taps_first), axes_.size());
}

at::Tensor WindowPiece::to_layout(const at::Tensor& windows) const {
  if (layout_ != WindowShape::Layout::Columns) {
    return windows.flatten(1, static_cast<int64_t>(planes_) - 1);
  }
  return swap_last(windows, axes_.size()).flatten(1, 1 + static_cast<int64_t>(axes_.size())).flatten(2);
}

torch::jit::Stack WindowPiece::arguments(const at::Tensor& input, const at::Tensor& weight, bool of_fold) const {
  std::vector<int64_t> before, after, stride, dilation;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    before.push_back(pixels_[planes_ + axis].begin - positions(axis).begin);
    after.push_back(positions(axis).end - pixels_[planes_ + axis].end);
    stride.push_back(axes_[axis].stride);
    dilation.push_back(axes_[axis].dilation);
  }
  const char* layout = layout_ == WindowShape::Layout::Columns ? "columns" : "windows";
  torch::jit::Stack stack = {input, at::IntArrayRef(kernel_size()), before, stride, dilation, layout, /*mean=*/false};
  if (of_fold) {
    stack.emplace_back(at::IntArrayRef(lengths(planes_, pixels_.size(), pixels_)));
  }
  torch::jit::push(stack, after, "zeros", weight.defined() ? c10::IValue(weight) : c10::IValue());
  return stack;
}

at::Tensor WindowPiece::unfold(const at::Tensor& pixels, const at::Tensor& weight) const {
  const at::Tensor image = pixels.flatten(1, static_cast<int64_t>(planes_) - 1);
  return from_columns(call_by_name("roi_ops::windows", arguments(image, weight, false)), windows_shape());
}

at::Tensor WindowPiece::fold(const at::Tensor& windows, const at::Tensor& weight) const {
  return call_by_name("roi_ops::windows_transpose", arguments(to_layout(windows), weight, true)).view(image_shape());
}

at::Tensor WindowPiece::sum_to_taps(const at::Tensor& windows) const {
  const at::Tensor terms = to_layout(windows);
  const at::Tensor rows = layout_ == WindowShape::Layout::Columns ? terms.flatten(0, 1) : terms.flatten();
  const at::DimVector kernel = kernel_size();
  return call_by_name("roi_ops::roi_score_pool", {std::vector{rows.unsqueeze(0)}, c10::multiply_integers(kernel)})
      .view(kernel);
}

}  // namespace roi_ops
