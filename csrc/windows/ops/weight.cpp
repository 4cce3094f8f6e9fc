// The derivatives of `windows` and `windows_transpose` with respect to their weight, as formulas of those operators.
//
// With the plain operators U (unfold) and F = Uᵀ (fold), a weight w, and r = 1 / F(w) for a mean or else 1:
//   windows_transpose(x) = r F(w x)      windows(g) = w U(r g)
#include <ATen/ops/ones.h>
#include <ATen/ops/real.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/linear.h"
#include "windows/ops/shape.h"

namespace roi_ops {
namespace {

// 0 where the total is, with derivatives of 0.
at::Tensor over_totals(const at::Tensor& pixels, const at::Tensor& totals) {
  const at::Tensor empty = totals.eq(0);
  return pixels.div(totals.masked_fill(empty, 1)).masked_fill_(empty, 0);
}

// The operators with the settings of one call, with sums unless a mean is asked for.
struct PlainWindows {
  const WindowOptions& options;
  const WindowShape& shape;

  at::Tensor unfold(const at::Tensor& image, const OptionalTensor& weight = {}) const {
    return call_by_name("roi_ops::windows",
                        {image, options.kernel_size, options.padding, options.stride, options.dilation, options.layout,
                         /*mean=*/false, options.padding_after, "zeros", weight});
  }

  at::Tensor fold(const at::Tensor& windows, const at::Tensor& weight, bool mean = false) const {
    const SymShape size = shape.spatial_size();
    return call_by_name("roi_ops::windows_transpose",
                        {windows, options.kernel_size, options.padding, options.stride, options.dilation,
                         options.layout, mean, c10::SymIntArrayRef(size), options.padding_after, "zeros", weight});
  }

  // F(w) for one plane, in the type of sums for `like`.
  at::Tensor totals(const at::Tensor& weight, const at::Tensor& like) const {
    const at::Tensor one = at::ones({}, like.options().dtype(compute_dtype(like)));
    return fold(one.expand_symint(shape.one_plane().of_windows()), weight);
  }

  // Adds up all windows of all planes. Unlike ATen's sum, this gives the same bits with any number of threads.
  at::Tensor sum_to_taps(const at::Tensor& windows) const {
    // The second axis of `rows` cycles through the taps.
    const at::Tensor rows = options.layout == "windows" ? windows.flatten() : windows.flatten(0, -2);
    return call_by_name("roi_ops::roi_score_pool", {std::vector{rows.unsqueeze(0)}, shape.taps()})
        .view(options.kernel_size);
  }
};

void check_weighted(const at::Tensor& input, const WindowOptions& options, const at::Tensor& weight) {
  check_dense(weight, "weight");
  check_inexact(weight, "weight", "a derivative");
  check_window_values(input, "input", options, /*mean=*/false, weight);
}

// The gradient of <image, windows_transpose(windows)>, which is also <windows(image), windows>. Unless it is to be
// Differentiable in turn, it works in place, and so holds only two tensors of the windows' size.
template <bool Differentiable>
at::Tensor weight_backward(const at::Tensor& image, const at::Tensor& windows, const at::Tensor& weight,
                           at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding, at::IntArrayRef stride,
                           at::IntArrayRef dilation, std::string_view layout, bool mean,
                           at::OptionalIntArrayRef padding_after) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, "zeros"};
  check_weighted(image, options, weight);
  const WindowShape shape = WindowShape::from_image(image, options);
  check_shape(windows, "windows", shape.of_windows());
  check_dtype(windows, "windows", image.scalar_type());
  check_same_device(windows, "windows", image, "input");
  if (!Differentiable && image.is_meta()) {
    return allocate_result(weight.sym_sizes(), weight.options());
  }
  const PlainWindows plain = {options, shape};
  at::Tensor shares = to_sum_dtype(image).conj().resolve_conj();
  at::Tensor terms = to_sum_dtype(windows);
  if (mean) {
    const at::Tensor totals = plain.totals(weight, image);
    shares = over_totals(shares, totals);
    terms = terms.sub(plain.unfold(plain.fold(terms, weight, /*mean=*/true)));
  }
  terms = Differentiable ? plain.unfold(shares).mul(terms) : plain.unfold(shares).mul_(terms);
  return plain.sum_to_taps(at::real(terms)).to(weight.scalar_type());
}

// The change of the result as the weight moves along `tangent`. `input` is the image, or with `output_size` the
// windows.
template <bool Differentiable>
at::Tensor weight_tangent(const at::Tensor& input, const at::Tensor& tangent, const at::Tensor& weight,
                          at::IntArrayRef kernel_size, at::OptionalIntArrayRef padding, at::IntArrayRef stride,
                          at::IntArrayRef dilation, std::string_view layout, bool mean,
                          at::OptionalIntArrayRef padding_after, at::OptionalSymIntArrayRef output_size) {
  const WindowOptions options = {kernel_size, padding, stride, dilation, layout, padding_after, "zeros"};
  check_weighted(input, options, weight);
  check_shape(tangent, "tangent", weight.sym_sizes());
  TORCH_CHECK_TYPE(tangent.is_floating_point(), "tangent must have a float dtype, but has ",
                   dtype_name(tangent.scalar_type()));
  check_same_device(tangent, "tangent", weight, "weight");
  const WindowShape shape =
      output_size ? WindowShape::from_windows(input, *output_size, options) : WindowShape::from_image(input, options);
  if (!Differentiable && input.is_meta()) {
    return allocate_result(output_size ? shape.of_image() : shape.of_windows(), input.options());
  }
  const PlainWindows plain = {options, shape};
  const at::Tensor values = to_sum_dtype(input);
  if (!mean) {
    return (output_size ? plain.fold(values, tangent) : plain.unfold(values, tangent)).to(input.scalar_type());
  }
  const at::Tensor totals = plain.totals(weight, input);
  const at::Tensor growth = over_totals(plain.totals(tangent, input), totals);
  if (output_size) {
    const at::Tensor change = plain.fold(values, tangent).sub(plain.fold(values, weight).mul(growth));
    return over_totals(change, totals).to(input.scalar_type());
  }
  const at::Tensor shares = over_totals(values, totals);
  return plain.unfold(shares, tangent).sub(plain.unfold(shares.mul(growth), weight)).to(input.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  const std::string shared = c10::str("Tensor weight, ", kWindowsSchema, ", int[]? padding_after");
  define_operator(library, c10::str("windows_weight_backward(Tensor input, Tensor windows, ", shared, ") -> Tensor"),
                  TORCH_FN(weight_backward<false>),
                  autograd_through(c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(weight_backward<true>))));
  define_operator(
      library,
      c10::str("windows_weight_tangent(Tensor input, Tensor tangent, ", shared, ", SymInt[]? output_size) -> Tensor"),
      TORCH_FN(weight_tangent<false>),
      autograd_through(c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(weight_tangent<true>))));
}

}  // namespace roi_ops
