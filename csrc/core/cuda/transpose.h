// Copies between layouts. Most kernels read channels_last fastest, but position-sensitive ones want contiguous planes.
#pragma once

#include <c10/core/Allocator.h>

#include "regions/plan/map_reads.h"

namespace roi_ops::cuda {

// A `dependent` copy may start while the kernels before it run (dependent_launch.cuh). Those must neither write
// `tensor` nor use memory that has been released.
void write_channels_last(const Strided& tensor, void* result, int batch, int channels, PerAxis<int> size,
                         int element_size, bool dependent);
void write_contiguous(const void* channels_last, void* result, int batch, int channels, int pixels, int element_size);

// Points `tensor` to the copy, which the result owns.
c10::DataPtr copy_to_channels_last(Strided& tensor, int batch, int channels, PerAxis<int> size, int element_size,
                                   bool dependent);

// A call after the copies of its maps that a plan asks for.
class CopiedMaps {
 public:
  CopiedMaps(const Pooling& call, const select::MapReads& reads, c10::ScalarType dtype);

  Pooling pooling;

 private:
  c10::DataPtr copies_[kMaxMaps];
};

}  // namespace roi_ops::cuda
