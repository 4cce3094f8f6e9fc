// Copies between the contiguous and the channels_last layout.
#pragma once

#include <c10/macros/Export.h>

#include <memory>

#include "core/strided.h"

namespace roi_ops::cuda {

// A `dependent` copy may start while the kernels before it run (dependent_launch.cuh). Those must neither write
// `tensor` nor use memory that has been released.
void write_channels_last(const Strided& tensor, void* result, int batch, int channels, PerAxis<int> size,
                         int element_size, bool dependent);
C10_EXPORT void write_contiguous(const void* channels_last, void* result, int batch, int channels, int pixels,
                                 int element_size);

// Points `tensor` to the copy, which the result owns.
std::shared_ptr<void> copy_to_channels_last(Strided& tensor, int batch, int channels, PerAxis<int> size,
                                            int element_size, bool dependent);

}  // namespace roi_ops::cuda
