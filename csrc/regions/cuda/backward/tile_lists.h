// A list for each tile of the items that reach it, so that a tile's cost does not grow with the boxes elsewhere.
#pragma once

#include "core/cuda/runtime.h"

#include "regions/plan/tile_lists.h"

namespace roi_ops::cuda {

// The lists lie one after another in `entries`. The host cannot know their length without waiting, so they may
// overflow. A tile whose list does not fit gets the places from `capacity` on, which stand for all items of all images.
// With a capacity of 0, that is every tile.
struct TileLists {
  TileGrid grid;
  Items items;
  int capacity;
  int pitch;
  int* starts;  // [tiles + 1], `pitch` apart
  int* entries;

  ROI_OPS_INLINE Range places(int tile) const {
    const int first = tile * pitch;
    const Range own = capacity > 0 ? Range{starts[first], starts[first + pitch]} : Range{0, 0};
    return own.end < capacity ? own : Range{capacity, capacity + items.count};
  }
  ROI_OPS_INLINE int index_at(int place) const { return place < capacity ? entries[place] : place - capacity; }
};

// Queues the kernels that fill `lists`. The result owns their memory.
template <class T>
Memory make_tile_lists(const Pooling& pooling, const select::TileListPlan& plan, TileLists& lists);

}  // namespace roi_ops::cuda
