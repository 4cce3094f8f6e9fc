// The gradient of the feature maps on CUDA. gather.cuh says how it works.
#include "cuda/backward/kernels.h"
#include "cuda/engines.h"

namespace roi_ops::cuda {

void pool_backward(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  switch (plan.bins) {
    case select::BackwardBins::Average:
      return gather_average(pooling, plan, dtype);
    case select::BackwardBins::Max:
      return gather_max(pooling, plan, dtype);
    case select::BackwardBins::PixelAverage:
      return gather_pixel_average(pooling, plan, dtype);
    case select::BackwardBins::PixelMax:
      return gather_pixel_max(pooling, plan, dtype);
    default:
      return gather_rotated_or_3d(pooling, plan, dtype);
  }
}

}  // namespace roi_ops::cuda
