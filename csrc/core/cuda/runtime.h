// What the engines need of PyTorch's CUDA runtime. The binding defines these functions.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "core/facts.h"

namespace roi_ops::cuda {

using select::grid_of;
using Memory = std::shared_ptr<void>;

cudaStream_t current_stream();

// From the caching allocator: it may be released as soon as the work that uses it is queued.
Memory allocate(int64_t bytes);

void check_launch();
void check_status(cudaError_t status);

#ifdef __CUDACC__
template <class Kernel, class... Arguments>
void launch_kernel(Kernel* kernel, dim3 blocks, dim3 threads, size_t shared_bytes, const Arguments&... arguments) {
  kernel<<<blocks, threads, shared_bytes, current_stream()>>>(arguments...);
  check_launch();
}
#endif

// Lets a kernel ask for over 48 KB. The limit belongs to the kernel, so calls from other threads must all set the same.
template <class Kernel>
void allow_shared_bytes(Kernel* kernel, int bytes) {
  check_status(
      cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

}  // namespace roi_ops::cuda
