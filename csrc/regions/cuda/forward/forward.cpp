// Pooling on CUDA.
#include "core/dtype.h"
#include "regions/cuda/copied_maps.h"
#include "regions/cuda/forward/kernels.h"
#include "regions/engines.h"

namespace roi_ops::cuda {

void pool_forward(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype) {
  const CopiedMaps maps(pooling, plan.reads, dtype);
  switch (plan.kernel) {
    case select::ForwardKernel::AlongRows:
      return pool_along_rows(maps.pooling, plan, dtype);
    case select::ForwardKernel::LargeBins:
      return pool_large_bins(maps.pooling, plan, dtype);
    case select::ForwardKernel::SharedMax:
      return pool_shared_max(maps.pooling, plan, dtype);
    case select::ForwardKernel::SharedPlanes:
    case select::ForwardKernel::SharedPixelPlanes:
      return pool_shared_planes(maps.pooling, plan, dtype);
    default:
      with_map_type(dtype, [&](auto stored) { pool_patches<decltype(stored)>(maps.pooling, plan); });
  }
}

}  // namespace roi_ops::cuda
