// How the forward and box-gradient kernels on CUDA read the feature maps.
#pragma once

#include "core/facts.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::select {

// With fewer, threads that run across channels would fill less than a 32-byte sector of float32.
constexpr int kMinChannelsLast = 8;

struct MapReads {
  bool copies[kMaxMaps];  // whether each map is first copied to channels_last, or if it has planes, to contiguous
  bool channels_last;     // after those copies; neighbouring threads then take neighbouring channels
  bool packed;            // and 16 bytes of channels can be loaded at once
  const char* reason;
};

// Whether our copy from channels_last serves an image, and beats ATen's.
bool suits_transpose(int64_t images, int64_t channels, int64_t pixels, int element_size);

// Whether the call has a position-sensitive map that is densely channels_last, and large enough for a copy to matter.
bool has_interleaved_planes(const Pooling& pooling);

MapReads cuda_map_reads(const Pooling& pooling, int element_size);

// The call with the strides that its maps have after the copies.
Pooling after_copies(Pooling pooling, const MapReads& reads);

}  // namespace roi_ops::select
