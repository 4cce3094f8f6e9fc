// The forward kernels. They have a file each, so that they compile in parallel.
#pragma once

#include "regions/plan/forward.h"

namespace roi_ops::cuda {

template <class S>
void pool_patches(const Pooling& pooling, const select::CudaForwardPlan& plan);
void pool_along_rows(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_large_bins(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_shared_max(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_shared_planes(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
