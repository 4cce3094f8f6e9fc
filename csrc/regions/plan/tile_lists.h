// The plan for listing the items that reach each tile, which both backward kernels on CUDA use for large calls.
#pragma once

#include "core/facts.h"
#include "regions/geometry/items.h"
#include "regions/geometry/tiles.h"

namespace roi_ops::select {

TileGrid tile_grid(const Pooling& pooling, PerAxis<int> size);

// The greatest height and the greatest width among the maps.
PerAxis<int> largest_sides(const Pooling& pooling);

// Doubles a tile towards a square, until it has `pixels` or covers every map.
PerAxis<int> grown_tile(const Pooling& pooling, PerAxis<int> size, int64_t pixels);

// The parts of deformable boxes where that spares a tile work, or else the boxes.
Items items_of(const Pooling& pooling);

constexpr int kMaxSortThreads = 1024;

struct TileListPlan {
  TileGrid grid;
  Items items;
  int capacity;  // of all lists together; 0 if there are none
  int items_per_warp;
  int counter_pitch;  // atomics on one cache line queue up, so busy counters lie apart
  int sort_threads;
  int64_t bytes;
};

// It has no capacity if the lists do not fit in `spare_bytes`.
TileListPlan plan_tile_lists(const Pooling& pooling, const TileGrid& grid, Items items, int64_t spare_bytes);

}  // namespace roi_ops::select
