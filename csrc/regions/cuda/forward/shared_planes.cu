// Position-sensitive pooling on CUDA, for contiguous maps whose planes fit in shared memory.
//
// No two bins of a box read the same plane, so a block that owned a box would scatter every read. Here a block owns
// four planes of one image instead. It copies them to shared memory once, and its threads share out the boxes. The four
// belong to the same bins, so a thread pools them together.
#include "core/cuda/runtime.h"
#include "regions/cuda/forward/copy_planes.cuh"
#include "regions/cuda/forward/without_table.cuh"
#include "regions/cuda/kernels.h"
#include "regions/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = select::kForwardThreads;

ROI_OPS_INLINE int blocks_per_image(const Pooling& pooling) {
  return ceil_div(pooling.class_channels(), kPlanes) * pooling.sections();
}

template <class S, bool PixelBins, class T = Compute<S>>
__global__ __launch_bounds__(kThreads,
                             sizeof(T) == 4 ? 3 : 1) void pool_planes_kernel(const __grid_constant__ Pooling pooling) {
  extern __shared__ __align__(16) unsigned char memory[];
  auto* copy = reinterpret_cast<Pack<S, kPlanes>*>(memory);
  const int image = blockIdx.x / blocks_per_image(pooling);
  const int block = blockIdx.x % blocks_per_image(pooling);
  const Section section = section_at(pooling, block % pooling.sections());
  const int first = section.channels.begin + block / pooling.sections() * kPlanes;
  const Range channels = section.channels & Range{first, first + kPlanes};
  copy_planes<kThreads>(pooling, image, channels, section.plane, copy);
  __syncthreads();

  const auto read = [&](int y, int x) { return copy[y * pooling.maps[0].size.x + x]; };
  for (int row = threadIdx.x; row < pooling.boxes.count; row += kThreads) {
    // The blocks of image 0 also write the rows of padding and of bad boxes.
    const double index = box_entry(pooling.boxes, row, 0);
    if ((image_status(index, pooling.images) == BoxStatus::Pooled ? static_cast<int>(index) : 0) != image) {
      continue;
    }
    const Box<T> box = decode_box<T>(pooling, row);
    for (int i = section.bins.y.begin; i < section.bins.y.end; ++i) {
#pragma unroll 1
      for (int j = section.bins.x.begin; j < section.bins.x.end; ++j) {
        T averages[kPlanes];
        if constexpr (PixelBins) {
          average_of(pixel_axes<RoundedBin>(pooling, box, i, j), read, averages);
        } else {
          average_of(sampled_axes(pooling, box, section.offset_class, i, j), read, averages);
        }
#pragma unroll
        for (int k = 0; k < kPlanes; ++k) {
          if (k < channels.size()) {
            *pooling.pooled.at<Pooled<S>>(row, first + k, i, j) = static_cast<Pooled<S>>(averages[k]);
          }
        }
      }
    }
  }
}

}  // namespace

void pool_shared_planes(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype) {
  with_map_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    const auto kernel = plan.kernel == select::ForwardKernel::SharedPixelPlanes ? pool_planes_kernel<S, true>
                                                                                : pool_planes_kernel<S, false>;
    allow_shared_bytes(kernel, plan.max_shared_bytes);
    launch_kernel(kernel, plan.blocks, plan.threads, plan.shared_bytes, pooling);
  });
}

}  // namespace roi_ops::cuda
