#include "regions/plan/map_reads.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// A copy to channels_last costs time for each element of the maps, and saves time for each element of the result. So it
// pays if the maps are at most this many times the size of the result.
constexpr int kMaxCopiedRatio = 2;
// It saves more where neighbouring bins share no loads, as rotated and deformable bins do not.
constexpr int kMaxCopiedRotatedRatio = 4;
constexpr int kMaxCopiedDeformableRatio = 5;
// The opposite copy, of position-sensitive planes from channels_last, saves most: without it each value that is read
// takes a 32-byte sector of its own.
constexpr int kMaxCopiedPlanesRatio = 16;
constexpr int64_t kMinCopiedPlaneElements = 1 << 18;  // below which its launch costs more than it saves

}  // namespace

Pooling after_copies(Pooling pooling, const MapReads& reads) {
  for (int index = 0; index < pooling.map_count; ++index) {
    Map& map = pooling.maps[index];
    const auto strides = pooling.planes() > 1 ? contiguous_strides : channels_last_strides;
    map.pixels = reads.copies[index] ? strides(nullptr, pooling.channels * pooling.planes(), map.size) : map.pixels;
  }
  return pooling;
}

bool copies_planes(const Pooling& pooling, bool repaid, Choices& choices) {
  const Map& map = pooling.maps[0];
  const int64_t pixels = int64_t{map.size.y} * map.size.x;
  const int64_t channels = int64_t{pooling.channels} * pooling.planes();
  const bool dense = map.pixels.channel == 1 && map.pixels.column == channels &&
                     map.pixels.row == channels * map.size.x &&
                     (pooling.images == 1 || map.pixels.batch == channels * pixels);
  return choices.enable(
      "copied_planes", pooling.planes() > 1 && dense && pooling.images > 0 && pixels > 1 && pixels <= kMaxCount,
      repaid && pooling.planes() >= kMinChannelsLast && pooling.map_elements() >= kMinCopiedPlaneElements);
}

bool copies_planes_to_read(const Pooling& pooling, Choices& choices) {
  return copies_planes(pooling, pooling.map_elements() <= kMaxCopiedPlanesRatio * pooling.pooled_elements(), choices);
}

bool copy_pays(const Pooling& pooling) {
  const int ratio = pooling.is(BinKind::Rotated)      ? kMaxCopiedRotatedRatio
                    : pooling.is(BinKind::Deformable) ? kMaxCopiedDeformableRatio
                                                      : kMaxCopiedRatio;
  return pooling.map_elements() <= ratio * pooling.pooled_elements();
}

MapReads choose_loads(const Pooling& pooling, int element_size, bool has_packed, bool has_one_channel,
                      Choices& choices) {
  const int pack = pack_channels(element_size);
  const auto all_maps = [&](auto test) { return std::all_of(pooling.maps, pooling.maps + pooling.map_count, test); };
  const auto is_packed = [&](const Map& map) { return holds_packs(map.pixels, pack, element_size); };
  const bool many_channels = pooling.planes() == 1 && pooling.class_channels() >= kMinChannelsLast;
  const bool can_pack = has_packed && many_channels && pooling.class_channels() % pack == 0 && pooling.images > 0;
  MapReads reads = {};
  reads.loads = choices.pick<Loads>({
      {Loads::OneChannel, "one_channel", has_one_channel && pooling.class_channels() == 1, true,
       "there is one channel"},
      {Loads::Packed, "packed", can_pack, all_maps(is_packed), "the maps are channels_last, in whole 16-byte vectors"},
      {Loads::Packed, "packed", can_pack, copy_pays(pooling),
       "the boxes read enough to repay a channels_last copy of the maps"},
      {Loads::Strided, "strided", can_pack, true,
       "the boxes read too little to repay a channels_last copy of the maps"},
      {Loads::Strided, "strided", true, true, "the channels of a bin do not make whole 16-byte vectors"},
  });
  const bool packed = reads.loads == Loads::Packed;
  reads.channels_last = packed || (many_channels && all_maps([](const Map& map) { return map.pixels.channel == 1; }));
  for (int index = 0; index < pooling.map_count; ++index) {
    reads.copies[index] = packed && !is_packed(pooling.maps[index]);
  }
  return reads;
}

}  // namespace roi_ops::select
