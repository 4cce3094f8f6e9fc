// What passes between the binding and the CUDA engines. It needs no header of CUDA, so that a C++ compiler alone can
// build the binding.
#pragma once

#include <memory>

#include "core/facts.h"

namespace roi_ops::cuda {

using Memory = std::shared_ptr<void>;

// Of the current device. The engines define it.
C10_EXPORT select::CudaFacts device_facts();

// The binding defines these two. The first is torch's current cudaStream_t.
C10_EXPORT void* stream_handle();
// From the caching allocator: it may be released as soon as the work that uses it is queued.
C10_EXPORT Memory allocate(int64_t bytes);

}  // namespace roi_ops::cuda
