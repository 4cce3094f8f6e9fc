// The gradient of the feature maps on CUDA.
#include "core/cuda/runtime.h"
#include "core/cuda/transpose.h"
#include "regions/cuda/backward/kernels.h"
#include "regions/engines.h"

namespace roi_ops::cuda {
namespace {

void write_gradient(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  if (plan.accumulator == select::Accumulator::Separable) {
    return gather_separable(pooling, plan.separable);
  }
  if (plan.accumulator == select::Accumulator::Staged) {
    return gather_staged(pooling, plan, dtype);
  }
  if (plan.accumulator == select::Accumulator::FixedPoint) {
    return scatter_fixed_point(pooling, plan, dtype);
  }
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

}  // namespace

void pool_backward(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  if (!plan.copies_result) {
    return write_gradient(pooling, plan, dtype);
  }
  const int size = element_size(dtype);
  const Memory memory = allocate(pooling.map_elements() * size);
  Pooling contiguous = select::after_copies(pooling, {{true}});
  Map& planes = contiguous.maps[0];
  planes.pixels.data = memory.get();
  write_gradient(contiguous, plan, dtype);
  write_channels_last(planes.pixels, pooling.maps[0].pixels.data, pooling.images, pooling.channels * pooling.planes(),
                      planes.size, size, false);
}

}  // namespace roi_ops::cuda
