// How the backward pass on CUDA cuts the gradient of a map into tiles, and what it records about them.
#pragma once

#include "regions/geometry/box.h"

namespace roi_ops {

// A warp owns a tile of pixels. A row of it fills a 32-byte sector of a contiguous float32 map.
constexpr int kTileRows = 2;
constexpr int kTileColumns = 8;
constexpr int kTilePixels = kTileRows * kTileColumns;

// The rectangle of pixels that a box may give gradient to.
struct alignas(16) Footprint {
  PerAxis<Range> pixels;

  ROI_OPS_INLINE PerAxis<Range> within(PerAxis<Range> area) const { return {pixels.y & area.y, pixels.x & area.x}; }
  ROI_OPS_INLINE bool meets(PerAxis<Range> area) const { return !within(area).y.empty() && !within(area).x.empty(); }
};

// The boxes on one image of one map.
struct alignas(16) BoxGroup {
  Range boxes;          // among the sorted boxes
  float contributions;  // an estimate of their work: the pairs of a bin and a block tile that it touches
};

// The pixels of one thread block: the tiles of its warps, side by side.
struct alignas(16) BlockTile {
  unsigned group;  // image * kMaxMaps + map
  int top;
  int left;
  Range boxes;    // the places of those that it has to test
  int box_count;  // how many of them meet it
  // A tile with much work is split among several blocks, as in a split-K matrix product. 0 if it is not.
  int splits;
  int first_split;  // in the list of all splits

  ROI_OPS_INLINE int image() const { return group / kMaxMaps; }
  ROI_OPS_INLINE int map() const { return group % kMaxMaps; }
};

struct ScheduleTotals {
  unsigned long long contributions;  // of all items, if they are binned
  int splits;
  int busy_tiles;
  unsigned started_tasks;  // for a kernel with persistent blocks
};

struct TileSplit {
  int block_tile;
  int split;
};

// Tiles of one size, numbered image by image. The last map comes first, since in a pyramid its tiles have the most
// work.
struct TileGrid {
  PerAxis<int> size;
  int per_image;

  ROI_OPS_INLINE int64_t total(const Pooling& pooling) const { return int64_t{per_image} * pooling.images; }
  ROI_OPS_INLINE int columns(const Map& map) const { return ceil_div(map.size.x, size.x); }
  ROI_OPS_INLINE int64_t count(const Map& map) const { return int64_t{ceil_div(map.size.y, size.y)} * columns(map); }

  ROI_OPS_INLINE BlockTile tile_of_map(const Pooling& pooling, int image, int map, unsigned index) const {
    const unsigned across = columns(pooling.maps[map]);
    return {static_cast<unsigned>(image) * kMaxMaps + map, static_cast<int>(index / across) * size.y,
            static_cast<int>(index % across) * size.x};
  }

  // The number of the tile that holds a pixel.
  ROI_OPS_INLINE int index_of(const Pooling& pooling, int image, int map, PerAxis<int> pixel) const {
    int index = image * per_image + pixel.y / size.y * columns(pooling.maps[map]) + pixel.x / size.x;
    for (int later = map + 1; later < pooling.map_count; ++later) {
      index += static_cast<int>(count(pooling.maps[later]));
    }
    return index;
  }

  ROI_OPS_INLINE BlockTile locate(const Pooling& pooling, unsigned index) const {
    const auto image = static_cast<int>(index / per_image);
    index %= per_image;
    int map = pooling.map_count - 1;
    for (; index >= count(pooling.maps[map]); --map) {
      index -= count(pooling.maps[map]);
    }
    return tile_of_map(pooling, image, map, index);
  }
};

}  // namespace roi_ops
