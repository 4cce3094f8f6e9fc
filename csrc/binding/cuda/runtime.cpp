#include "core/cuda/runtime.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "core/cuda/engines.h"

namespace roi_ops::cuda {

cudaStream_t current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

c10::DataPtr allocate(int64_t bytes) {
  return c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
}

select::CudaFacts device_facts() {
  int bytes = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, c10::cuda::current_device()));
  return {bytes};
}

void check_launch() {
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void check_status(cudaError_t status) {
  C10_CUDA_CHECK(status);
}

}  // namespace roi_ops::cuda
