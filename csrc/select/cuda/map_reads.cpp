#include "select/cuda/map_reads.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// With fewer, threads that run across channels would fill less than a 32-byte sector of float32.
constexpr int kMinChannelsLast = 8;
// A copy moves each map element twice, and an output element reads several. So it pays up to this size of the maps.
constexpr int kMaxMapElementsPerOutput = 2;

}  // namespace

Pooling after_copies(Pooling pooling, const MapReads& reads) {
  for (int index = 0; index < pooling.map_count; ++index) {
    Map& map = pooling.maps[index];
    map.pixels = reads.copies[index] ? channels_last_strides(nullptr, pooling.channels, map.size) : map.pixels;
  }
  return pooling;
}

MapReads cuda_map_reads(const Pooling& pooling, int element_size) {
  const int pack = kPackBytes / element_size;
  const bool many_channels = pooling.planes() == 1 && pooling.class_channels() >= kMinChannelsLast;
  const bool whole_packs = many_channels && pooling.class_channels() % pack == 0;
  const bool copy_pays = whole_packs && pooling.images > 0 &&
                         pooling.map_elements() <= kMaxMapElementsPerOutput * pooling.pooled_elements();
  MapReads reads = {{}, many_channels, whole_packs};
  for (int index = 0; index < pooling.map_count; ++index) {
    const Strided& pixels = pooling.maps[index].pixels;
    const bool packed = holds_packs(pixels, pack, element_size);
    reads.copies[index] = copy_pays && !packed;
    reads.channels_last = reads.channels_last && (copy_pays || pixels.channel == 1);
    reads.packed = reads.packed && (copy_pays || packed);
  }
  if (std::count(reads.copies, reads.copies + kMaxMaps, true) > 0) {
    reads.reason = "the boxes read enough to repay a channels_last copy of the maps";
  } else if (reads.packed) {
    reads.reason = "the maps are channels_last, in whole 16-byte vectors";
  } else if (!many_channels) {
    reads.reason = pooling.planes() > 1 ? "position-sensitive channels lie apart" : "there are few channels";
  } else {
    reads.reason = whole_packs ? "the boxes read too little to repay a channels_last copy of the maps"
                               : "the channels do not make whole 16-byte vectors";
  }
  return reads;
}

}  // namespace roi_ops::select
