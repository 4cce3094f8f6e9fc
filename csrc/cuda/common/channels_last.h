// Bringing the channels of a tensor next to each other, which is how the engines read fastest.
#pragma once

#include <c10/core/Allocator.h>

#include "geometry/pooling.h"

namespace roi_ops::cuda {

// Whether runs of `count` channels, starting at multiples of `count`, can each be moved with one instruction.
ROI_OPS_INLINE bool holds_packs(const Strided& tensor, int count, int element_size) {
  const int bytes = lesser(count * element_size, 16);
  return tensor.channel == 1 && reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0 && tensor.batch % count == 0 &&
         tensor.row % count == 0 && tensor.column % count == 0;
}

inline bool same_strides(const Strided& a, const Strided& b) {
  return a.batch == b.batch && a.channel == b.channel && a.row == b.row && a.column == b.column;
}

// Copies `tensor` into channels_last memory and points it there. The result owns that memory. With `early`, the copy
// may overlap the engine's kernels before it, which must neither write `tensor` nor use memory that has been released.
c10::DataPtr copy_to_channels_last(Strided& tensor, int batch, int channels, PerAxis<int> size, int element_size,
                                   bool early);

// A call whose maps are copied to channels_last if that repays.
class ReadableMaps {
 public:
  ReadableMaps(const Pooling& call, int element_size);

  Pooling pooling;
  bool channels_last;  // there are several channels, and they lie together
  bool packed;         // and they can be read 16 bytes at once

 private:
  c10::DataPtr copies_[kMaxMaps];
};

}  // namespace roi_ops::cuda
