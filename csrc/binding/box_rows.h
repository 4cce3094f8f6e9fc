// Boxes without an image column, as NMS and IoU take them.
#pragma once

#include <ATen/core/Tensor.h>

#include "iou/geometry.h"

namespace roi_ops {

void check_box_dtype(const at::Tensor& boxes, std::string_view name);

// `axes` spells the `rank - 1` axes before the columns, such as "B, K". Returns whether the boxes are rotated.
bool check_box_rows(const at::Tensor& boxes, std::string_view name, int64_t rank, const std::string& axes);

// The tensors of NMS, with or without an axis for images, and its threshold.
void check_candidates(const at::Tensor& boxes, const at::Tensor& scores, const std::optional<at::Tensor>& groups,
                      bool batched, double iou_threshold);

// Refuses too many boxes. It comes before any conversion, which would first copy them all.
void check_box_count(const at::Tensor& boxes, std::string_view name);

// The float type that holds the coordinates without loss. float32 would round integers from 2^24 on.
inline at::ScalarType coordinate_dtype(const at::Tensor& boxes) {
  return boxes.scalar_type() == at::kFloat || boxes.element_size() <= 2 ? at::kFloat : at::kDouble;
}

// For boxes of float32 or float64, with or without an axis for images.
BoxRows describe_box_rows(const at::Tensor& boxes);

// As a tensor of a float dtype would hold it, which is how torch compares one with a number.
double rounded_to(at::ScalarType dtype, double value);

}  // namespace roi_ops
