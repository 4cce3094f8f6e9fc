// The kernels of the backward pass, with a gather kernel for each of select::BackwardBins. They have a file each, so
// that they compile in parallel.
#pragma once

#include "regions/plan/backward.h"

namespace roi_ops::cuda {

void gather_separable(const Pooling& pooling, const select::SeparablePlan& plan);
void gather_staged(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void scatter_fixed_point(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);

void gather_average(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_max(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_pixel_average(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_pixel_max(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_rotated_or_3d(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
