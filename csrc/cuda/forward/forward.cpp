// Pooling on CUDA.
#include "common/dtype.h"
#include "cuda/common/channels_last.h"
#include "cuda/engines.h"
#include "cuda/forward/kernels.h"

namespace roi_ops::cuda {

void pool_forward(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype) {
  if (uses_shared_planes(plan.kernel)) {
    return pool_shared_planes(pooling, plan, dtype);
  }
  const CopiedMaps maps(pooling, plan.reads, dtype);
  with_float_type(dtype, [&](auto stored) { pool_patches<decltype(stored)>(maps.pooling, plan); });
}

}  // namespace roi_ops::cuda
