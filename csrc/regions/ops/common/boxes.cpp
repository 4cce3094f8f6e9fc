#include "regions/ops/common/boxes.h"

#include "binding/box_rows.h"
#include "binding/checks.h"
#include "regions/geometry/box.h"

namespace roi_ops {

void check_boxes(const at::Tensor& boxes, const OptionalTensor& levels, const at::Tensor& other,
                 std::string_view other_name, BoxForm form) {
  const int64_t columns = box_columns(form);
  const char* name = form == BoxForm::Curves ? "curves" : "boxes";
  const std::string shape = "(K, " + std::to_string(columns) + ")";
  const char* row = form == BoxForm::Upright   ? "x1, y1, x2, y2"
                    : form == BoxForm::Rotated ? "centre x, centre y, width, height, angle"
                    : form == BoxForm::Box3d   ? "x1, y1, z1, x2, y2, z2"
                                               : "x and y of eight points";
  check_rank(boxes, name, 2, shape);
  TORCH_CHECK_VALUE(holds(boxes.sym_size(1).sym_eq(columns)), name, " must have shape ", shape, ", with rows (image, ",
                    row, "), but has shape ", boxes.sym_sizes());
  check_box_dtype(boxes, name);
  check_box_count(boxes, name);
  check_same_device(boxes, name, other, other_name);
  if (given(levels)) {
    check_shape(*levels, "levels", {boxes.sym_size(0)});
    TORCH_CHECK_TYPE(at::isIntegralType(levels->scalar_type(), /*includeBool=*/false),
                     "levels must have an integer dtype, but has ", dtype_name(levels->scalar_type()));
    check_same_device(*levels, "levels", other, other_name);
  }
}

HeldBoxes::HeldBoxes(const at::Tensor& boxes, const OptionalTensor& levels)
    : boxes_(boxes.to(coordinate_dtype(boxes))) {
  if (given(levels)) {
    levels_ = levels->to(at::kLong).contiguous();
  }
}

BoxTable HeldBoxes::table() const {
  return {boxes_.const_data_ptr(),
          boxes_.stride(0),
          boxes_.stride(1),
          given(levels_) ? levels_->const_data_ptr<int64_t>() : nullptr,
          static_cast<int>(boxes_.size(0)),
          boxes_.scalar_type() == at::kDouble};
}

void HeldBoxes::check_rows(int images, int maps, const char* name) const {
  const bool strict = strict_checks();
  if (!boxes_.is_cpu()) {
    if (strict) {
      HeldBoxes(boxes_.cpu(), given(levels_) ? OptionalTensor(levels_->cpu()) : std::nullopt)
          .check_rows(images, maps, name);
    }
    return;
  }
  const BoxTable boxes = table();
  for (int row = 0; row < boxes.count; ++row) {
    const double image = box_entry(boxes, row, 0);
    const BoxStatus status = image_status(image, images);
    if (status == BoxStatus::Padding) {
      continue;
    }
    TORCH_CHECK_INDEX(status == BoxStatus::Pooled, name, ": row ", row, " has image index ", image,
                      ", but it must be in [0, ", images, "), or -1 for padding");
    TORCH_CHECK_INDEX(boxes.levels == nullptr || (boxes.levels[row] >= 0 && boxes.levels[row] < maps), "levels: row ",
                      row, " has map index ", boxes.levels[row], ", but it must be in [0, ", maps, ")");
    for (int column = 1; strict && column < boxes_.size(1); ++column) {
      TORCH_CHECK_VALUE(std::isfinite(box_entry(boxes, row, column)), name, ": row ", row, " has the coordinate ",
                        box_entry(boxes, row, column), ", but coordinates must be finite");
    }
  }
}

}  // namespace roi_ops
