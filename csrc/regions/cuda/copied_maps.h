// The copies of the maps that a plan asks for. Most kernels read channels_last fastest, but position-sensitive ones
// want contiguous planes.
#pragma once

#include "core/cuda/runtime.h"
#include "core/cuda/transpose.h"
#include "regions/plan/map_reads.h"

namespace roi_ops::cuda {

class CopiedMaps {
 public:
  CopiedMaps(const Pooling& call, const select::MapReads& reads, c10::ScalarType dtype) : pooling(call) {
    const int size = element_size(dtype);
    bool follows_copy = false;
    for (int index = 0; index < call.map_count; ++index) {
      Map& map = pooling.maps[index];
      if (reads.copies[index] && call.planes() > 1) {
        const int channels = call.channels * call.planes();
        copies_[index] = allocate(call.map_elements() * size);
        write_contiguous(map.pixels.data, copies_[index].get(), call.images, channels, map.size.y * map.size.x, size);
        map.pixels = contiguous_strides(copies_[index].get(), channels, map.size);
      } else if (reads.copies[index]) {
        copies_[index] = copy_to_channels_last(map.pixels, call.images, call.channels, map.size, size, follows_copy);
        follows_copy = true;
      }
    }
  }

  Pooling pooling;  // the call, on the copies

 private:
  Memory copies_[kMaxMaps];
};

}  // namespace roi_ops::cuda
