// Launching kernels. The engines link CUDA's runtime statically, and so do not depend on the version that torch has.
#pragma once

#include <cuda_runtime_api.h>

#include "core/cuda/device.h"

namespace roi_ops::cuda {

using select::grid_of;

void check_status(cudaError_t status);

inline void check_launch() {
  check_status(cudaGetLastError());
}

inline cudaStream_t current_stream() {
  return static_cast<cudaStream_t>(stream_handle());
}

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
