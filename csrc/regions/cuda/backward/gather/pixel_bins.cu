// The gather kernels for bins of whole pixels.
#include "regions/cuda/backward/gather/few_or_wide.cuh"
#include "regions/cuda/backward/gather/narrow_accumulator.cuh"
#include "regions/cuda/backward/gather/other_bins.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {

void gather_pixel_average(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  if (plan.accumulator == select::Accumulator::Narrow) {
    return with_float_type(dtype, [&](auto stored) {
      using S = decltype(stored);
      gather<select::Accumulator::Narrow, ListAccumulator<NarrowAccumulator<S>>, PixelAverageTileBin<Compute<S>>>(
          pooling, plan);
    });
  }
  gather_few_or_wide<AverageContributions, PixelAverageTileBin>(pooling, plan, dtype);
}

void gather_pixel_max(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  gather_few_or_wide<PixelContributions, PixelMaxTileBin>(pooling, plan, dtype);
}

}  // namespace roi_ops::cuda
