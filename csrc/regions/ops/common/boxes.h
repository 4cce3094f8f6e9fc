// The tensor of boxes, as every region operator takes it.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "binding/checks.h"
#include "regions/geometry/pooling.h"

namespace roi_ops {

// Checks ranks, shapes, dtypes, and that the device is that of `other`.
void check_boxes(const at::Tensor& boxes, const OptionalTensor& levels, const at::Tensor& other,
                 std::string_view other_name, BoxForm form = BoxForm::Upright);

// Boxes in a form that geometry reads, without loss.
class HeldBoxes {
 public:
  HeldBoxes(const at::Tensor& boxes, const OptionalTensor& levels);

  BoxTable table() const;

  // Raises for the first bad row. CUDA boxes, and coordinates, are looked at only under ROI_OPS_CHECK.
  void check_rows(int images, int maps, const char* name = "boxes") const;

 private:
  at::Tensor boxes_;
  OptionalTensor levels_;
};

}  // namespace roi_ops
