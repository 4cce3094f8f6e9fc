// The forward kernels that keep position-sensitive planes in shared memory.
#pragma once

#include "select/cuda/forward.h"

namespace roi_ops::cuda {

void pool_shared_planes(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
