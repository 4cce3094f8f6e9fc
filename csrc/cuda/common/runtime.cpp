#include "cuda/common/runtime.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include <limits>

namespace roi_ops::cuda {

cudaStream_t current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

c10::DataPtr allocate(int64_t bytes) {
  return c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
}

int most_shared_bytes() {
  int bytes = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, c10::cuda::current_device()));
  return bytes;
}

void check_launch() {
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

unsigned grid_of(int64_t blocks) {
  TORCH_CHECK_VALUE(blocks <= std::numeric_limits<int>::max(), "roi_ops: the input needs ", blocks,
                    " CUDA blocks, more than one launch holds; split the batch");
  return static_cast<unsigned>(blocks);
}

}  // namespace roi_ops::cuda
