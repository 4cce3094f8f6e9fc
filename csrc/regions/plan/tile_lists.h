// Grids of tiles, and the plan for binning: listing, for each tile, the items that reach it.
#pragma once

#include "core/choices.h"
#include "core/facts.h"
#include "regions/geometry/items.h"
#include "regions/geometry/tiles.h"

namespace roi_ops::select {

// How a tile of the gradient finds its boxes. regions/cuda/backward/gather/schedule.h explains each.
enum class ScheduleKind : int8_t { Direct, Sorted, Binned };

TileGrid tile_grid(const Pooling& pooling, PerAxis<int> size);

// The greatest height and the greatest width among the maps.
PerAxis<int> largest_sides(const Pooling& pooling);

// Doubles a tile towards a square, until it has `pixels` or covers every map.
PerAxis<int> grown_tile(const Pooling& pooling, PerAxis<int> size, int64_t pixels);

// What is binned: the parts of deformable boxes where that spares a tile work, or else the boxes.
Items items_of(const Pooling& pooling);

constexpr int kMaxSortThreads = 1024;

struct TileListPlan {
  TileGrid grid;
  Items items;
  int capacity;  // of all lists together; 0 if there are none
  int items_per_warp;
  int counter_pitch;  // between the tiles' counters, since atomics on one cache line wait for each other
  int sort_threads;
  int64_t bytes;
};

// Whether there is anything to bin, and 32 bits can count it.
bool can_bin(Items items, int64_t tiles);

// The lists take more than `spare_bytes` only to have room for four entries an item.
TileListPlan plan_tile_lists(const Pooling& pooling, const TileGrid& grid, Items items, const CudaFacts& device,
                             int64_t spare_bytes);

}  // namespace roi_ops::select
