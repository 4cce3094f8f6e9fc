// How the CUDA kernels read the feature maps: in which layout, and how many channels in one load.
#pragma once

#include "core/choices.h"
#include "core/facts.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::select {

// With fewer channels, threads that take one each would fill less than a 32-byte sector of float32.
constexpr int kMinChannelsLast = 8;

// How a thread loads its channels of a pixel: 16 bytes at once, a few one by one, or the only one.
enum class Loads : int8_t { Packed, Strided, OneChannel };

struct MapReads {
  bool copies[kMaxMaps];  // whether each map is first copied to channels_last, or if it has planes, to contiguous
  bool channels_last;     // after those copies; neighbouring threads then take neighbouring channels
  Loads loads;
};

// Whether a channels_last position-sensitive map goes through a contiguous copy. `repaid` says that the call touches
// enough of it.
bool copies_planes(const Pooling& pooling, bool repaid, Choices& choices);
bool copies_planes_to_read(const Pooling& pooling, Choices& choices);

// Whether the call reads enough to repay a channels_last copy of its maps.
bool copy_pays(const Pooling& pooling);

// The two flags say whether the kernel is built with those loads.
MapReads choose_loads(const Pooling& pooling, int element_size, bool has_packed, bool has_one_channel,
                      Choices& choices);

// The call with the strides that its maps have after the copies.
Pooling after_copies(Pooling pooling, const MapReads& reads);

}  // namespace roi_ops::select
