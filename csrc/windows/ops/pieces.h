// Cuts a call of the window operators into smaller ones, so that formulas which are made of several operators stay
// within the bound on scratch memory.
//
// Each tap reads one pixel, so a call falls apart into bands of the image. The windows that reach a band are cut into
// blocks, for which the rest of the image counts as padding.
#pragma once

#include <ATen/core/stack.h>

#include "windows/ops/shape.h"

namespace roi_ops {

// In every layout, a piece sees the image as (planes..., *size) and the windows as (planes..., *windows, *kernel_size).
class WindowPiece {
 public:
  // The whole of a call that pads with zeros.
  explicit WindowPiece(const WindowShape& shape);

  // These cover the image. A band has one plane if its windows hold more than `most_taps`.
  std::vector<WindowPiece> bands(int64_t most_pixels, int64_t most_taps) const;
  // These hold each tap that reads the piece, once.
  std::vector<WindowPiece> blocks(int64_t most_taps) const;
  WindowPiece first_plane() const;

  // Views of the piece, in the tensors of the whole call. An absent weight stays so.
  at::Tensor pixels_of(const at::Tensor& image) const;
  at::Tensor windows_of(const at::Tensor& windows) const;
  at::Tensor taps_of(const at::Tensor& weight) const;
  // The same in a tensor that holds the pixels of a larger piece.
  at::Tensor pixels_of(const at::Tensor& values, const WindowPiece& band) const;

  at::DimVector image_shape() const { return lengths(0, planes_ + axes_.size(), pixels_); }
  at::DimVector windows_shape() const { return lengths(0, windows_.size(), windows_); }

  // The operators on a block, with sums and an optional weight.
  at::Tensor unfold(const at::Tensor& pixels, const at::Tensor& weight = {}) const;
  at::Tensor fold(const at::Tensor& windows, const at::Tensor& weight = {}) const;
  // Unlike ATen's sum, this gives the same bits with any number of threads.
  at::Tensor sum_to_taps(const at::Tensor& windows) const;

 private:
  struct Span {
    int64_t begin;
    int64_t end;

    int64_t size() const { return end - begin; }
  };
  using Spans = c10::SmallVector<Span, 3 + 2 * kWindowAxes>;

  struct Axis {
    int64_t stride;
    int64_t dilation;
    int64_t padding;
  };

  static at::DimVector lengths(size_t first, size_t end, const Spans& spans);
  static at::Tensor narrowed(at::Tensor tensor, c10::ArrayRef<Span> spans);

  at::DimVector kernel_size() const { return lengths(planes_ + axes_.size(), windows_.size(), windows_); }
  // From the first tap of the first window to the last of the last.
  Span positions(size_t axis) const;
  // Drops the windows, taps and pixels at the ends that do not meet. Returns whether any are left.
  bool crop();
  // Calls body(piece) for `parts` pieces of one dimension, or as many as it has entries.
  template <class Body>
  void cut(Spans WindowPiece::* spans, size_t dim, int64_t parts, const Body& body) const;

  torch::jit::Stack arguments(const at::Tensor& input, const at::Tensor& weight, bool of_fold) const;
  // Between the piece's order of dimensions and the operators'.
  at::Tensor to_layout(const at::Tensor& windows) const;
  at::Tensor from_columns(const at::Tensor& columns, at::IntArrayRef shape) const;

  WindowShape::Layout layout_;
  size_t planes_;  // dimensions
  c10::SmallVector<Axis, kWindowAxes> axes_;
  at::DimVector all_windows_;
  Spans pixels_;
  Spans windows_;
};

}  // namespace roi_ops
