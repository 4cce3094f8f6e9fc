// Weighted windows as formulas of the plain operators: the derivatives with respect to the weight, and the calls for
// which an engine would take too much scratch memory. They are differentiable if they run in one piece.
#pragma once

#include "windows/ops/pieces.h"

namespace roi_ops {

class WeightedWindows {
 public:
  // All tensors have been checked against `shape`. `like` has the call's dtype and device, and `weight` may be absent.
  WeightedWindows(const WindowShape& shape, const at::Tensor& like, at::Tensor weight, bool mean, bool in_one_piece);

  // With `change`, these give the tangent of the result as the weight moves along it.
  at::Tensor unfold(const at::Tensor& image, const at::Tensor& change = {}) const;
  at::Tensor fold(const at::Tensor& windows, const at::Tensor& change = {}) const;
  // The gradient of <image, fold(windows)>, which is also <unfold(image), windows>.
  at::Tensor gradient(const at::Tensor& image, const at::Tensor& windows) const;

 private:
  at::Tensor sums(const WindowPiece& band, const at::Tensor& windows, const at::Tensor& weight) const;
  at::Tensor totals(const WindowPiece& band, const at::Tensor& weight) const;
  template <class Body>
  at::Tensor add_blocks(const WindowPiece& band, const at::TensorOptions& options, const Body& fold_block) const;

  const WindowShape& shape_;
  at::Tensor weight_;
  bool mean_;
  at::TensorOptions real_;  // of sums
  int64_t most_taps_ = std::numeric_limits<int64_t>::max() / 2;
  std::vector<WindowPiece> bands_;
};

}  // namespace roi_ops
