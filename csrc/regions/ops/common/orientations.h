// RiRoIAlign, which is rotated pooling and then a turn of the channels (regions/geometry/orientations.h). These stand
// in for the engines where `regions` has more than one orientation, on tensors that are not empty and have been
// checked.
#pragma once

#include "regions/ops/common/regions.h"

namespace roi_ops::oriented {

void pool_forward(const Regions& regions, at::TensorList maps, const at::Tensor& result);
void pool_backward(const Regions& regions, at::TensorList map_gradients, const at::Tensor& gradient);
// `sums` and `tangent` are contiguous, and in the compute type.
void box_gradient(const Regions& regions, at::TensorList maps, const at::Tensor& gradient, const at::Tensor& sums);
void box_tangent(const Regions& regions, at::TensorList maps, const at::Tensor& tangent, const at::Tensor& result);

}  // namespace roi_ops::oriented
