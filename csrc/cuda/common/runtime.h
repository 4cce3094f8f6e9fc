// What the engines need of PyTorch's CUDA runtime, behind a header that compiles quickly.
#pragma once

#include <c10/core/Allocator.h>
#include <cuda_runtime_api.h>

namespace roi_ops::cuda {

cudaStream_t current_stream();

// From the caching allocator: it may be released as soon as the work that uses it is queued.
c10::DataPtr allocate(int64_t bytes);

// That one block may ask for on the current device.
int most_shared_bytes();

void check_launch();

// A block count as a one-dimensional grid.
unsigned grid_of(int64_t blocks);

}  // namespace roi_ops::cuda
