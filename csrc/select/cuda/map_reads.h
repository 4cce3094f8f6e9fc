// How the forward and box-gradient kernels on CUDA read the feature maps.
#pragma once

#include "geometry/pooling.h"
#include "select/facts.h"

namespace roi_ops::select {

struct MapReads {
  bool copies[kMaxMaps];  // whether each map is first copied to channels_last
  bool channels_last;     // after those copies; neighbouring threads then take neighbouring channels
  bool packed;            // and 16 bytes of channels can be loaded at once
  const char* reason;
};

MapReads cuda_map_reads(const Pooling& pooling, int element_size);

// The call with the strides that its maps have after the copies.
Pooling after_copies(Pooling pooling, const MapReads& reads);

}  // namespace roi_ops::select
