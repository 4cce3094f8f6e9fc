// The plan that the backward engine follows: which boxes each block_tile of the gradient must look at, and in how many
// splits it is summed.
#pragma once

#include <c10/core/Allocator.h>

#include "geometry/box.h"

namespace roi_ops::cuda {

// A warp owns a tile of pixels, and a block a block_tile: one tile, or a few side by side. A row of a float32 tile
// fills a 32-byte sector when channels lie apart.
constexpr int kTileRows = 2;
constexpr int kTileColumns = 8;
constexpr int kTilePixels = kTileRows * kTileColumns;

// The pixels that a box may reach.
struct alignas(16) Footprint {
  PerAxis<Range> pixels;

  ROI_OPS_INLINE PerAxis<Range> within(PerAxis<Range> area) const { return {pixels.y & area.y, pixels.x & area.x}; }
  ROI_OPS_INLINE bool meets(PerAxis<Range> area) const { return !within(area).y.empty() && !within(area).x.empty(); }
};

struct alignas(16) BlockTile {
  unsigned group;  // image * kMaxMaps + map
  int top;
  int left;
  Range boxes;      // the sorted boxes on its map
  int box_count;    // of those that reach it
  int splits;       // 0 for an ordinary block_tile; a is_split one is on the list of splits this many times
  int first_split;  // its place on that list

  ROI_OPS_INLINE int image() const { return group / kMaxMaps; }
  ROI_OPS_INLINE int map() const { return group % kMaxMaps; }
};

// The sorted boxes on one image of one map.
struct alignas(16) Group {
  Range boxes;
  float contributions;  // that they put on all block_tiles together, by the estimate that block_tiles are weighed with
};

struct TileSplit {
  int block_tile;
  int split;
};

// Strips are numbered image by image, the last map first: in a pyramid that one has the most boxes on each pixel.
struct TileGrid {
  int width;  // of a block_tile
  int per_image;

  ROI_OPS_INLINE int columns(const Map& map) const { return ceil_div(map.size.x, width); }
  ROI_OPS_INLINE int64_t count(const Map& map) const { return int64_t{ceil_div(map.size.y, kTileRows)} * columns(map); }

  ROI_OPS_INLINE BlockTile tile_of_map(const Pooling& pooling, int image, int map, unsigned index) const {
    const unsigned across = columns(pooling.maps[map]);
    return {static_cast<unsigned>(image) * kMaxMaps + map, static_cast<int>(index / across) * kTileRows,
            static_cast<int>(index % across) * width};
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

// An array is null if there is so little work that filling it would take longer, or if it would be large beside the
// tensors, as the block_tiles of a thin map are. The engine then works out what it would have held.
template <class T>
struct Schedule {
  TileGrid grid;
  // Pooled boxes, sorted by image, map and row: either decoded, or as their rows.
  Box<T>* boxes;
  int* rows;
  Footprint* footprints;
  Group* groups;  // for each image and map
  BlockTile* block_tiles;
  int* box_lists;  // for block_tiles of one tile: the first 32 boxes that reach each
  TileSplit* splits;
  int* split_count;
  unsigned* arrivals;  // for each split and slice; counts the finished splits of a block_tile at its first
  T* partial_sums;
  int tile_count;
  int max_splits;
  int slices;

  ROI_OPS_INLINE bool sorted() const { return groups != nullptr; }

  // For a schedule without `block_tiles`.
  ROI_OPS_INLINE BlockTile unplanned_tile(const Pooling& pooling, int index) const {
    BlockTile block_tile = grid.locate(pooling, index);
    block_tile.boxes = sorted() ? groups[int64_t{block_tile.image()} * pooling.map_count + block_tile.map()].boxes
                                : Range{0, pooling.boxes.count};
    block_tile.box_count = block_tile.boxes.size();
    return block_tile;
  }
};

// What summing a block_tile costs its engine.
struct StripCost {
  int tiles;
  int slices;                  // blocks for each block_tile
  int part_values;             // partial sums that one block holds
  int contributions_per_part;  // fewer are not worth a block of their own
  int64_t spare_bytes;         // for the schedule, partial sums included
};

// Whether a warp can look at all boxes at once, and sum all their bins in a short time.
inline bool too_small_to_plan(const Pooling& pooling) {
  return pooling.boxes.count <= 32 && pooling.boxes.count * pooling.bin_count() <= 512;
}

// Queues the kernels that fill `schedule`. The result owns its memory.
template <class T>
c10::DataPtr make_schedule(const Pooling& pooling, const StripCost& cost, Schedule<T>& schedule);

}  // namespace roi_ops::cuda
