#include "binding/box_rows.h"

#include <c10/util/accumulate.h>

#include "binding/checks.h"
#include "core/dtype.h"

namespace roi_ops {

void check_box_dtype(const at::Tensor& boxes, std::string_view name) {
  const at::ScalarType dtype = boxes.scalar_type();
  TORCH_CHECK_TYPE(at::isFloatingType(dtype) || at::isIntegralType(dtype, /*includeBool=*/false), name,
                   " must have a float or integer dtype, but has ", dtype_name(dtype));
}

bool check_box_rows(const at::Tensor& boxes, std::string_view name, int64_t rank, const std::string& axes) {
  const std::string shape = "(" + axes + ", 4) or (" + axes + ", 5)";
  check_rank(boxes, name, rank, shape);
  const int64_t columns = boxes.sym_size(-1).guard_int(__FILE__, __LINE__);
  TORCH_CHECK_VALUE(columns == 4 || columns == 5, name, " must have shape ", shape,
                    ", with rows (x1, y1, x2, y2) or (centre x, centre y, width, height, angle), but has shape ",
                    boxes.sym_sizes());
  check_box_dtype(boxes, name);
  check_box_count(boxes, name);
  return columns == 5;
}

void check_candidates(const at::Tensor& boxes, const at::Tensor& scores, const OptionalTensor& groups, bool batched,
                      double iou_threshold) {
  check_box_rows(boxes, "boxes", batched ? 3 : 2, batched ? "B, K" : "K");
  const auto check_values = [&](const at::Tensor& values, const char* argument) {
    check_shape(values, argument, boxes.sym_sizes().slice(0, boxes.dim() - 1), ", a value for each of boxes");
    check_same_device(values, argument, boxes, "boxes");
  };
  check_values(scores, "scores");
  check_floating(scores, "scores");
  if (given(groups)) {
    check_values(*groups, "groups");
    TORCH_CHECK_TYPE(at::isIntegralType(groups->scalar_type(), /*includeBool=*/false),
                     "groups must have an integer dtype, but has ", dtype_name(groups->scalar_type()));
  }
  TORCH_CHECK_VALUE(iou_threshold >= 0, "iou_threshold must be at least 0, but is ", iou_threshold);
}

void check_box_count(const at::Tensor& boxes, std::string_view name) {
  const int64_t rows = c10::multiply_integers(known_sizes(boxes.sym_sizes().slice(0, boxes.dim() - 1)));
  TORCH_CHECK_VALUE(rows <= kMaxCount, name, " must have at most ", kMaxCount, " rows, but has shape ",
                    boxes.sym_sizes());
}

BoxRows describe_box_rows(const at::Tensor& boxes) {
  return {boxes.const_data_ptr(), boxes.dim() == 3 ? boxes.stride(0) : 0, boxes.stride(-2), boxes.stride(-1),
          static_cast<int>(boxes.size(-2))};
}

double rounded_to(at::ScalarType dtype, double value) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    value = static_cast<Compute<S>>(static_cast<S>(static_cast<Compute<S>>(value)));
  });
  return value;
}

}  // namespace roi_ops
