// The engines of pooling on CUDA: each makes the copies that its plan asks for, and calls the kernel that it names.
#include "core/cuda/runtime.h"
#include "core/cuda/transpose.h"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {
namespace {

// Most kernels read channels_last fastest, but position-sensitive ones want contiguous planes.
class CopiedMaps {
 public:
  CopiedMaps(const Pooling& call, const select::MapReads& reads, c10::ScalarType dtype) : pooling(call) {
    const int size = element_size(dtype);
    bool follows_copy = false;
    for (int index = 0; index < call.map_count; ++index) {
      Map& map = pooling.maps[index];
      if (reads.copies[index] && call.planes() > 1) {
        const int channels = call.channels * call.planes();
        copies_[index] = allocate(call.map_elements() * size);
        write_contiguous(map.pixels.data, copies_[index].get(), call.images, channels, map.size.y * map.size.x, size);
        map.pixels = contiguous_strides(copies_[index].get(), channels, map.size);
      } else if (reads.copies[index]) {
        copies_[index] = copy_to_channels_last(map.pixels, call.images, call.channels, map.size, size, follows_copy);
        follows_copy = true;
      }
    }
  }

  Pooling pooling;  // the call, on the copies

 private:
  Memory copies_[kMaxMaps];
};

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

void box_gradient(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, c10::ScalarType dtype,
                  void* result) {
  const CopiedMaps maps(pooling, plan.reads, dtype);
  with_map_type(dtype, [&](auto stored) { sum_box_gradient<decltype(stored)>(maps.pooling, plan, result); });
}

}  // namespace roi_ops::cuda
