// The gather kernels for rotated and 3-D boxes.
#include "regions/cuda/backward/gather/few_or_wide.cuh"
#include "regions/cuda/backward/gather/other_bins.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {

void gather_rotated_or_3d(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    pooling.wide_pooled ? gather_few_or_wide<S, AverageContributions<Compute<S>>, RotatedOr3dTileBin>(pooling, plan)
                        : gather_few_or_wide<S, AverageContributions<S>, RotatedOr3dTileBin>(pooling, plan);
  });
}

}  // namespace roi_ops::cuda
