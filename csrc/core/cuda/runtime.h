// What the engines need of PyTorch's CUDA runtime, behind a header that compiles quickly.
#pragma once

#include <c10/core/Allocator.h>
#include <cuda_runtime_api.h>

#include "core/facts.h"

namespace roi_ops::cuda {

using select::grid_of;

cudaStream_t current_stream();

// From the caching allocator: it may be released as soon as the work that uses it is queued.
c10::DataPtr allocate(int64_t bytes);

void check_launch();
void check_status(cudaError_t status);

}  // namespace roi_ops::cuda
