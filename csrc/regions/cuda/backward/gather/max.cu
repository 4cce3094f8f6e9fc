// The gather kernels for RoIAlign in max mode.
#include "regions/cuda/backward/gather/few_or_wide.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {

void gather_max(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  gather_few_or_wide<MaxContributions, MaxTileBin>(pooling, plan, dtype);
}

}  // namespace roi_ops::cuda
