#include "binding/checks.h"

#include <cstdlib>

namespace roi_ops {

void check_rank(const at::Tensor& tensor, std::string_view name, int64_t rank, std::string_view axes) {
  check_dense(tensor, name);
  TORCH_CHECK_VALUE(tensor.dim() == rank, name, " must have rank ", rank, ", as ", axes, ", but has rank ",
                    tensor.dim(), " and shape ", tensor.sym_sizes());
}

void check_shape(const at::Tensor& tensor, std::string_view name, c10::SymIntArrayRef shape, std::string_view reason) {
  check_dense(tensor, name);
  bool same = tensor.sym_sizes().size() == shape.size();
  for (size_t axis = 0; same && axis < shape.size(); ++axis) {
    same = holds(tensor.sym_sizes()[axis].sym_eq(shape[axis]));
  }
  TORCH_CHECK_VALUE(same, name, " must have shape ", shape, reason, ", but has shape ", tensor.sym_sizes());
}

void check_dense(const at::Tensor& tensor, std::string_view name) {
  TORCH_CHECK_TYPE(tensor.defined(), name, " must be a tensor, but is None");
  TORCH_CHECK_TYPE(tensor.layout() == at::kStrided && !tensor.is_nested(), name,
                   " must be a dense tensor, but is sparse or nested");
  TORCH_CHECK_TYPE(!tensor.is_quantized(), name, " must not be quantized; call dequantize() first");
}

void check_floating(const at::Tensor& tensor, std::string_view name) {
  const at::ScalarType dtype = tensor.scalar_type();
  TORCH_CHECK_TYPE(is_feature_dtype(dtype), name, " must have dtype float32, float64, float16 or bfloat16, but has ",
                   dtype_name(dtype));
}

void check_dtype(const at::Tensor& tensor, std::string_view name, at::ScalarType dtype) {
  TORCH_CHECK_TYPE(tensor.scalar_type() == dtype, name, " must have dtype ", dtype_name(dtype), ", but has ",
                   dtype_name(tensor.scalar_type()));
}

void check_same_device(const at::Tensor& tensor, std::string_view name, const at::Tensor& other,
                       std::string_view other_name) {
  TORCH_CHECK_VALUE(tensor.device() == other.device(), name, " must be on the device of ", other_name, ", ",
                    other.device(), ", but is on ", tensor.device());
}

at::DimVector known_sizes(c10::SymIntArrayRef sizes) {
  at::DimVector known;
  for (const c10::SymInt& size : sizes) {
    known.push_back(size.maybe_as_int().value_or(1));
  }
  return known;
}

void check_sizes(c10::SymIntArrayRef sizes, std::string_view name) {
  double elements = 1;
  for (const int64_t known : known_sizes(sizes)) {
    TORCH_CHECK_VALUE(known >= 0, name, " must not hold a negative size, but holds ", known);
    elements *= static_cast<double>(std::max<int64_t>(known, 1));
  }
  TORCH_CHECK_VALUE(elements < 0x1p58, name, " holds the shape ", sizes, ", which is too large for a tensor");
}

PerAxis<int> checked_pair(at::IntArrayRef values, std::string_view name, int64_t least, int64_t most) {
  TORCH_CHECK_VALUE(values.size() == 2, name, " must be an int or (height, width), but is ", values);
  TORCH_CHECK_VALUE(std::min(values[0], values[1]) >= least, name, " must be at least ", least, ", but is ", values);
  TORCH_CHECK_VALUE(std::max(values[0], values[1]) <= most, name, " must be at most ", most, ", but is ", values);
  return {static_cast<int>(values[0]), static_cast<int>(values[1])};
}

double checked_finite(double value, std::string_view name) {
  TORCH_CHECK_VALUE(std::abs(value) <= std::numeric_limits<float>::max(), name, " must be finite in float32, but is ",
                    value);
  return value;
}

double checked_positive(double value, std::string_view name) {
  TORCH_CHECK_VALUE(checked_finite(value, name) > 0, name, " must be positive, but is ", value);
  return value;
}

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr || std::string_view(value) == "0" ? "" : value;
}

bool strict_checks() {
  return !environment("ROI_OPS_CHECK").empty();
}

std::string dtype_name(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

}  // namespace roi_ops
