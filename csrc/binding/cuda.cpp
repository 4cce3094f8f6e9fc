// torch's stream and allocator for the CUDA engines, through interfaces that include no header of CUDA.
#include <ATen/detail/CUDAHooksInterface.h>

#include "binding/backends.h"
#include "core/cuda/device.h"

// Of torch's stable C interface. It is weak, so that the same library loads beside a torch without CUDA.
extern "C" [[gnu::weak]] int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace roi_ops::cuda {

void* stream_handle() {
  constexpr int32_t kCurrentDevice = -1;
  void* stream = nullptr;
  TORCH_CHECK(
      aoti_torch_get_current_cuda_stream != nullptr && aoti_torch_get_current_cuda_stream(kCurrentDevice, &stream) == 0,
      "torch has no current CUDA stream");
  return stream;
}

Memory allocate(int64_t bytes) {
  return shared(at::detail::getCUDAHooks().getCUDADeviceAllocator()->allocate(bytes));
}

}  // namespace roi_ops::cuda
