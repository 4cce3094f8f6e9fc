// With the plain operators U and F = Uᵀ, a weight w, and r = 1 / F(w) for a mean or else 1:
//   fold(x) = r F(w x)      unfold(g) = w U(r g)
#include "windows/ops/formulas.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/real.h>
#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include "binding/checks.h"
#include "windows/plan/cpu.h"

namespace roi_ops {
namespace {

// The formulas hold up to 6 tensors of a band's pixels, and beside them 3 of a block's taps. Each kind gets under half
// of the room.
constexpr int64_t kRoomPerPixel = 14;
constexpr int64_t kRoomPerTap = 7;
// malloc seldom serves an aligned block from one of the same size that was just freed.
constexpr int64_t kMallocWaste = 4;

at::ScalarType sum_dtype(const at::Tensor& tensor) {
  return tensor.is_complex() ? c10::toComplexType(compute_dtype(tensor)) : compute_dtype(tensor);
}

at::Tensor to_sum_dtype(const at::Tensor& tensor) {
  return tensor.to(sum_dtype(tensor));
}

// 0 where the total is, with derivatives of 0.
at::Tensor over_totals(const at::Tensor& pixels, const at::Tensor& totals) {
  const at::Tensor empty = totals.eq(0);
  return pixels.div(totals.masked_fill(empty, 1)).masked_fill_(empty, 0);
}

// A tensor of zeros to which pieces are added.
class PieceSum {
 public:
  PieceSum(c10::SymIntArrayRef shape, const at::TensorOptions& options) : shape_(shape), options_(options) {}

  // The zeros come from the first term, so that vmap gives them its batch.
  template <class View>
  void add(const at::Tensor& term, const View& view) {
    if (!sum_.defined()) {
      sum_ = term.new_zeros_symint(shape_, options_);
    }
    view(sum_).add_(term);
  }

  at::Tensor result() const { return sum_.defined() ? sum_ : at::zeros_symint(shape_, options_); }

 private:
  SymShape shape_;
  at::TensorOptions options_;
  at::Tensor sum_;
};

}  // namespace

WeightedWindows::WeightedWindows(const WindowShape& shape, const at::Tensor& like, at::Tensor weight, bool mean,
                                 bool in_one_piece)
    : shape_(shape), weight_(std::move(weight)), mean_(mean), real_(like.options().dtype(compute_dtype(like))) {
  const WindowPiece whole(shape);
  int64_t most_pixels = most_taps_;
  if (!in_one_piece) {
    const int64_t elements =
        c10::multiply_integers(whole.image_shape()) + c10::multiply_integers(whole.windows_shape());
    const int64_t tensors = elements * like.element_size();
    const int64_t bytes = like.is_cpu() ? std::max(tensors / kMallocWaste, select::kSpareWindowBytes) : tensors;
    const int64_t room = bytes / static_cast<int64_t>(c10::elementSize(sum_dtype(like)));
    most_pixels = std::max<int64_t>(room / kRoomPerPixel, 1);
    most_taps_ = std::max<int64_t>(room / kRoomPerTap, 1);
  }
  bands_ = whole.bands(most_pixels, most_taps_);
}

template <class Body>
at::Tensor WeightedWindows::add_blocks(const WindowPiece& band, const at::TensorOptions& options,
                                       const Body& fold_block) const {
  const std::vector<WindowPiece> blocks = band.blocks(most_taps_);
  const at::DimVector shape = band.image_shape();
  if (blocks.size() == 1 && blocks[0].image_shape() == shape) {
    return fold_block(blocks[0]);
  }
  PieceSum sum(c10::fromIntArrayRefSlow(shape), options);
  for (const WindowPiece& block : blocks) {
    sum.add(fold_block(block), [&](const at::Tensor& all) { return block.pixels_of(all, band); });
  }
  return sum.result();
}

// F(w x)
at::Tensor WeightedWindows::sums(const WindowPiece& band, const at::Tensor& windows, const at::Tensor& weight) const {
  return add_blocks(band, real_.dtype(sum_dtype(windows)), [&](const WindowPiece& block) {
    return block.fold(to_sum_dtype(block.windows_of(windows)), block.taps_of(weight));
  });
}

// F(w), for one plane.
at::Tensor WeightedWindows::totals(const WindowPiece& band, const at::Tensor& weight) const {
  return add_blocks(band.first_plane(), real_, [&](const WindowPiece& block) {
    const at::Tensor taps = weight.defined() ? block.taps_of(weight).to(real_) : at::ones({}, real_);
    return block.fold(taps.expand(block.windows_shape()));
  });
}

at::Tensor WeightedWindows::unfold(const at::Tensor& image, const at::Tensor& change) const {
  PieceSum result(shape_.of_windows(), image.options());
  for (const WindowPiece& band : bands_) {
    at::Tensor shares = to_sum_dtype(band.pixels_of(image));
    at::Tensor loss;  // of the shares, as their total grows
    if (mean_) {
      const at::Tensor total = totals(band, weight_);
      shares = over_totals(shares, total);
      loss = change.defined() ? shares.mul(over_totals(totals(band, change), total)) : loss;
    }
    for (const WindowPiece& block : band.blocks(most_taps_)) {
      at::Tensor term = block.unfold(block.pixels_of(shares, band), block.taps_of(change.defined() ? change : weight_));
      if (loss.defined()) {
        term = term.sub(block.unfold(block.pixels_of(loss, band), block.taps_of(weight_)));
      }
      result.add(term, [&](const at::Tensor& all) { return block.windows_of(all); });
    }
  }
  return result.result();
}

at::Tensor WeightedWindows::fold(const at::Tensor& windows, const at::Tensor& change) const {
  PieceSum result(shape_.of_image(), windows.options());
  for (const WindowPiece& band : bands_) {
    at::Tensor term = sums(band, windows, change.defined() ? change : weight_);
    if (mean_) {
      const at::Tensor total = totals(band, weight_);
      if (change.defined()) {
        const at::Tensor growth = over_totals(totals(band, change), total);
        term = term.sub(sums(band, windows, weight_).mul(growth));
      }
      term = over_totals(term, total);
    }
    result.add(term, [&](const at::Tensor& all) { return band.pixels_of(all); });
  }
  return result.result();
}

at::Tensor WeightedWindows::gradient(const at::Tensor& image, const at::Tensor& windows) const {
  PieceSum result(weight_.sym_sizes(), real_);
  for (const WindowPiece& band : bands_) {
    at::Tensor shares = to_sum_dtype(band.pixels_of(image)).conj().resolve_conj();
    at::Tensor means;
    if (mean_) {
      const at::Tensor total = totals(band, weight_);
      shares = over_totals(shares, total);
      means = over_totals(sums(band, windows, weight_), total);
    }
    for (const WindowPiece& block : band.blocks(most_taps_)) {
      at::Tensor terms = to_sum_dtype(block.windows_of(windows));
      if (mean_) {
        terms = terms.sub(block.unfold(block.pixels_of(means, band)));
      }
      terms = block.unfold(block.pixels_of(shares, band)).mul(terms);
      result.add(block.sum_to_taps(at::real(terms)), [&](const at::Tensor& all) { return block.taps_of(all); });
    }
  }
  return result.result().to(weight_.scalar_type());
}

}  // namespace roi_ops
