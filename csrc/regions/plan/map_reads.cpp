#include "regions/plan/map_reads.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// A copy moves each map element twice, and an output element reads several. So it pays up to this size of the maps.
constexpr int kMaxMapElementsPerOutput = 2;
// The bins of a rotated box share neither rows nor loads.
constexpr int kMaxMapElementsPerRotatedOutput = 4;
// Nor do deformable bins, which may also lie too far apart to meet in the L2 cache.
constexpr int kMaxMapElementsPerDeformableOutput = 5;
// Each value that is read from channels_last planes takes a sector of its own, so their copy pays much sooner.
constexpr int kMaxPlaneElementsPerOutput = 16;
constexpr int64_t kMinCopiedPlaneElements = 1 << 18;  // below which a launch costs more than it saves
constexpr int kMinTransposedSide = kWarp;             // which fills half of the copy's square of 64

}  // namespace

Pooling after_copies(Pooling pooling, const MapReads& reads) {
  for (int index = 0; index < pooling.map_count; ++index) {
    Map& map = pooling.maps[index];
    const auto strides = pooling.planes() > 1 ? contiguous_strides : channels_last_strides;
    map.pixels = reads.copies[index] ? strides(nullptr, pooling.channels * pooling.planes(), map.size) : map.pixels;
  }
  return pooling;
}

bool suits_transpose(int64_t images, int64_t channels, int64_t pixels, int element_size) {
  return element_size >= 2 && element_size <= 8 && std::min(channels, pixels) >= kMinTransposedSide &&
         std::max({images, channels, pixels}) <= kMaxCount;
}

bool has_interleaved_planes(const Pooling& pooling) {
  const Map& map = pooling.maps[0];
  const int64_t pixels = int64_t{map.size.y} * map.size.x;
  const int64_t channels = int64_t{pooling.channels} * pooling.planes();
  return pooling.planes() >= kMinChannelsLast && pooling.map_elements() >= kMinCopiedPlaneElements && pixels > 1 &&
         pixels <= kMaxCount && map.pixels.channel == 1 && map.pixels.column == channels &&
         map.pixels.row == channels * map.size.x && (pooling.images == 1 || map.pixels.batch == channels * pixels);
}

MapReads cuda_map_reads(const Pooling& pooling, int element_size) {
  if (has_interleaved_planes(pooling) &&
      pooling.map_elements() <= kMaxPlaneElementsPerOutput * pooling.pooled_elements()) {
    return {{true}, false, false, "the boxes read enough to repay a contiguous copy of the planes"};
  }
  const int pack = pack_channels(element_size);
  const bool many_channels = pooling.planes() == 1 && pooling.class_channels() >= kMinChannelsLast;
  const bool whole_packs = many_channels && pooling.class_channels() % pack == 0;
  const int most_per_output = pooling.is(BinKind::Rotated)      ? kMaxMapElementsPerRotatedOutput
                              : pooling.is(BinKind::Deformable) ? kMaxMapElementsPerDeformableOutput
                                                                : kMaxMapElementsPerOutput;
  const bool copy_pays =
      whole_packs && pooling.images > 0 && pooling.map_elements() <= most_per_output * pooling.pooled_elements();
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
