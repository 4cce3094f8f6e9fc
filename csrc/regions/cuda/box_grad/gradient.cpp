// The gradient of boxes and offsets on CUDA. gradient.cuh says how it works.
#include "core/dtype.h"
#include "regions/cuda/box_grad/kernels.h"
#include "regions/cuda/copied_maps.h"
#include "regions/engines.h"

namespace roi_ops::cuda {

void box_gradient(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, c10::ScalarType dtype,
                  void* result) {
  const CopiedMaps maps(pooling, plan.reads, dtype);
  with_map_type(dtype, [&](auto stored) { sum_box_gradient<decltype(stored)>(maps.pooling, plan, result); });
}

}  // namespace roi_ops::cuda
