// Programmatic dependent launch: from compute capability 9.0 on, a kernel can start while the previous one on its
// stream still runs, which hides its launch latency.
#pragma once

#include "core/cuda/runtime.h"

namespace roi_ops::cuda {

__device__ __forceinline__ void trigger_dependent_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

struct LaunchSize {
  unsigned blocks;
  int threads;
  int shared_bytes = 0;
};

// With `dependent`, the kernel must call wait_for_previous_kernel before it reads what that wrote, and before it ends.
// It must not read those data through the read-only cache.
template <auto Kernel, class... Arguments>
void launch_dependent(bool dependent, LaunchSize size, const Arguments&... arguments) {
  // Code that was compiled for an older GPU does not wait, whatever it runs on.
  cudaFuncAttributes compiled = {};
  dependent = dependent && cudaFuncGetAttributes(&compiled, Kernel) == cudaSuccess && compiled.ptxVersion >= 90;
  cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = {dim3(size.blocks), dim3(size.threads), static_cast<size_t>(size.shared_bytes),
                                     current_stream(),  &attribute,         dependent ? 1U : 0U};
  cudaLaunchKernelEx(&config, Kernel, arguments...);
  check_launch();
}

}  // namespace roi_ops::cuda
