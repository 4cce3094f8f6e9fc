// The kernels of pooling on CUDA. They have a file each, or one for each dtype, so that they compile in parallel.
#pragma once

#include "regions/engines.h"

namespace roi_ops::cuda {

template <class S>
void pool_patches(const Pooling& pooling, const select::CudaForwardPlan& plan);
void pool_along_rows(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_large_bins(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_shared_max(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_shared_planes(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);

void gather_separable(const Pooling& pooling, const select::SeparablePlan& plan);
void gather_staged(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void scatter_fixed_point(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);

void gather_average(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_max(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_pixel_average(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_pixel_max(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void gather_rotated_or_3d(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);

template <class S>
void sum_box_gradient(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, void* result);

}  // namespace roi_ops::cuda
