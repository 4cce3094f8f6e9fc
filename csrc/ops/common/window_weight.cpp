// With the plain operators U and F = Uᵀ, a weight w, and r = 1 / F(w) for a mean or else 1:
//   windows_transpose(x) = r F(w x)      windows(g) = w U(r g)
#include "ops/common/window_weight.h"

#include <ATen/ops/real.h>

#include "binding/checks.h"
#include "binding/linear.h"
#include "ops/common/window_shape.h"

namespace roi_ops {
namespace {

constexpr int kLayoutArgument = 5;
constexpr int kMeanArgument = 6;
constexpr int kOutputSizeArgument = 7;

bool is_of_transpose(const torch::jit::Stack& arguments) {
  return arguments.size() == kTransposeArguments;
}

// To the dtype of sums.
at::Tensor widened_windows(const at::Tensor& tensor) {
  return tensor.to(tensor.is_complex() ? c10::toComplexType(compute_dtype(tensor)) : compute_dtype(tensor));
}

class WeightedWindows {
 public:
  // The arguments are those of either operator.
  explicit WeightedWindows(torch::jit::Stack arguments)
      : weight(arguments.back().toTensor().to(compute_dtype(arguments.front().toTensor()))),
        mean(arguments[kMeanArgument].toBool()),
        layout_(arguments[kLayoutArgument].toStringRef()) {
    if (!is_of_transpose(arguments)) {
      to_transpose_arguments(arguments);
    }
    arguments[kMeanArgument] = false;
    arguments.back() = c10::IValue();
    plain_ = std::move(arguments);
  }

  at::Tensor weight;
  bool mean;

  at::Tensor unfold(const at::Tensor& image) const {
    torch::jit::Stack arguments = plain_;
    to_windows_arguments(arguments);
    arguments.front() = image;
    return call_by_name("roi_ops::windows", std::move(arguments));
  }

  at::Tensor fold(const at::Tensor& windows) const {
    torch::jit::Stack arguments = plain_;
    arguments.front() = windows;
    return call_by_name("roi_ops::windows_transpose", std::move(arguments));
  }

  // `taps` has the weight's shape, here and below.
  at::Tensor times(const at::Tensor& taps, const at::Tensor& windows) const {
    return by_tap(windows).mul(aligned(taps)).reshape_symint(windows.sym_sizes());
  }

  // F(taps), for one image and channel.
  at::Tensor totals(const at::Tensor& taps, const at::Tensor& windows) const {
    SymShape shape(windows.sym_sizes().begin(), windows.sym_sizes().end());
    shape[0] = 1;
    shape[layout_ == "packed" ? 2 : 1] = layout_ == "columns" ? weight.sym_numel() : 1;
    return fold(aligned(taps).expand_symint(shape));
  }

  at::Tensor sum_to_taps(const at::Tensor& windows) const {
    return by_tap(windows).sum_to_size_symint(aligned(weight).sym_sizes()).reshape_symint(weight.sym_sizes());
  }

 private:
  // These two broadcast with each other.
  at::Tensor aligned(const at::Tensor& taps) const {
    return layout_ == "windows" ? taps : (layout_ == "columns" ? taps.reshape(-1) : taps).unsqueeze(-1);
  }

  at::Tensor by_tap(const at::Tensor& windows) const {
    const c10::SymInt taps = weight.sym_numel();
    return layout_ == "columns"
               ? windows.reshape_symint({windows.sym_size(0), windows.sym_size(1) / taps, taps, windows.sym_size(2)})
               : windows;
  }

  std::string layout_;
  torch::jit::Stack plain_;
};

// 0 where the total is, with derivatives of 0.
at::Tensor over_totals(const at::Tensor& image, const at::Tensor& totals) {
  const at::Tensor empty = totals.eq(0);
  return image.div(totals.masked_fill(empty, 1)).masked_fill(empty, 0);
}

}  // namespace

void to_transpose_arguments(torch::jit::Stack& arguments) {
  const SymShape size = spatial_size(arguments.front().toTensor(), arguments[kLayoutArgument].toStringView());
  arguments.emplace(arguments.begin() + kOutputSizeArgument, c10::SymIntArrayRef(size));
}

void to_windows_arguments(torch::jit::Stack& arguments) {
  arguments.erase(arguments.begin() + kOutputSizeArgument);
}

// For either operator, it is the gradient of <g, windows_transpose(x)>.
at::Tensor window_weight_gradient(const torch::jit::Stack& transposed, const c10::IValue& input) {
  const WeightedWindows call(transposed);
  const bool of_windows = is_of_transpose(transposed);
  at::Tensor image = widened_windows((of_windows ? input : transposed.front()).toTensor());
  at::Tensor windows = widened_windows((of_windows ? transposed.front() : input).toTensor());
  if (call.mean) {
    const at::Tensor totals = call.totals(call.weight, windows);
    image = over_totals(image, totals);
    windows = windows.sub(call.unfold(over_totals(call.fold(call.times(call.weight, windows)), totals)));
  }
  const at::Tensor gradient = call.sum_to_taps(call.unfold(image).conj().mul(windows));
  return at::real(gradient).to(transposed.back().toTensor().scalar_type());
}

at::Tensor window_weight_tangent(const torch::jit::Stack& arguments, const at::Tensor& tangent) {
  const WeightedWindows call(arguments);
  const at::Tensor input = widened_windows(arguments.front().toTensor());
  const at::Tensor change = tangent.to(call.weight.scalar_type());
  const bool folds = is_of_transpose(arguments);
  const at::Tensor windows = folds ? input : call.unfold(input);
  // A mean's weights also move with their total.
  const auto of_mean = [&] {
    const at::Tensor totals = call.totals(call.weight, windows);
    const at::Tensor growth = over_totals(call.totals(change, windows), totals);
    if (folds) {
      const at::Tensor sums = call.fold(call.times(call.weight, input));
      return over_totals(call.fold(call.times(change, input)).sub(sums.mul(growth)), totals);
    }
    const at::Tensor shares = over_totals(input, totals);
    return call.times(change, call.unfold(shares)).sub(call.times(call.weight, call.unfold(shares.mul(growth))));
  };
  const auto of_sum = [&] { return folds ? call.fold(call.times(change, windows)) : call.times(change, windows); };
  return (call.mean ? of_mean() : of_sum()).to(arguments.front().toTensor().scalar_type());
}

}  // namespace roi_ops
