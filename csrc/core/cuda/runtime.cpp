#include "core/cuda/runtime.h"

#include <stdexcept>

namespace roi_ops::cuda {

void check_status(cudaError_t status) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // or the next launch would report it again
    throw std::runtime_error(std::string("roi_ops: CUDA error: ") + cudaGetErrorString(status));
  }
}

select::CudaFacts device_facts() {
  int device = 0;
  check_status(cudaGetDevice(&device));
  const auto attribute = [device](cudaDeviceAttr name) {
    int value = 0;
    check_status(cudaDeviceGetAttribute(&value, name, device));
    return value;
  };
  const int count = attribute(cudaDevAttrMultiProcessorCount);
  return {count < 8 ? count : count / 8 * 8, attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

}  // namespace roi_ops::cuda
