#include "core/cuda/runtime.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

#include "binding/backends.h"
#include "binding/engines.h"

namespace roi_ops {

select::CudaFacts engines::cuda_facts() {
  const auto attribute = [device = c10::cuda::current_device()](cudaDeviceAttr name) {
    int value = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, name, device));
    return value;
  };
  const int count = attribute(cudaDevAttrMultiProcessorCount);
  return {count < 8 ? count : count / 8 * 8, attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

namespace cuda {

cudaStream_t current_stream() {
  return c10::cuda::getCurrentCUDAStream().stream();
}

Memory allocate(int64_t bytes) {
  return shared(c10::cuda::CUDACachingAllocator::get()->allocate(bytes));
}

void check_launch() {
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

void check_status(cudaError_t status) {
  C10_CUDA_CHECK(status);
}

}  // namespace cuda
}  // namespace roi_ops
