// The gather kernels for rotated and 3-D boxes.
#include "cuda/backward/gather/few_or_wide.cuh"
#include "cuda/backward/gather/other_bins.cuh"
#include "cuda/backward/kernels.h"

namespace roi_ops::cuda {

void gather_rotated_or_3d(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  gather_few_or_wide<AverageContributions, RotatedOr3dTileBin>(pooling, plan, dtype);
}

}  // namespace roi_ops::cuda
