// The kernels of gradient.cuh. Each dtype has a file, so that they compile in parallel.
#pragma once

#include "regions/plan/box_grad.h"

namespace roi_ops::cuda {

template <class S>
void sum_box_gradient(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, void* result);

}  // namespace roi_ops::cuda
