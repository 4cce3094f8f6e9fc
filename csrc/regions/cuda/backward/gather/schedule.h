// The schedule of a backward pass, which small kernels work out on the device: the boxes that each block tile must
// look at, and among how many blocks it is split.
#pragma once

#include <c10/core/Allocator.h>

#include <array>

#include "regions/cuda/backward/tile_lists.h"
#include "regions/plan/backward.h"

namespace roi_ops::cuda {

// The plan can leave out any array, which is then null. The gather kernel works out what it would have held.
template <class T>
struct Schedule {
  TileGrid grid;
  // A block tile looks at a range of places. In a large call they are in the list of a coarser tile that holds it.
  TileLists lists;
  // Otherwise they are among the boxes that are pooled, sorted by image, map and row: either decoded, or as their rows.
  Box<T>* boxes;
  int* rows;
  BoxGroup* groups;       // [images, maps]
  Footprint* footprints;  // of the items of the lists, or else of the sorted boxes
  BlockTile* block_tiles;
  int* box_lists;  // [block tiles, box_list_size]: the first boxes that meet each
  TileSplit* splits;
  ScheduleTotals* totals;
  unsigned* arrivals;  // [splits, slices]; the entry of a tile's first split counts those that have finished
  T* partial_sums;     // [splits, slices, sums of a block]
  int box_list_size;
  int max_splits;
  int slices;

  ROI_OPS_INLINE bool exists() const { return footprints != nullptr; }
  ROI_OPS_INLINE bool listed() const { return lists.capacity > 0; }

  // For a schedule without `boxes`.
  ROI_OPS_INLINE Item item_at(int place) const {
    return listed() ? lists.items[lists.index_at(place)] : Item{exists() ? rows[place] : place, kWholeBox};
  }

  // For a schedule without `block_tiles`.
  ROI_OPS_INLINE BlockTile unplanned_tile(const Pooling& pooling, int index) const {
    BlockTile tile = grid.locate(pooling, index);
    tile.boxes = listed() ? lists.places(lists.grid.index_of(pooling, tile.image(), tile.map(), {tile.top, tile.left}))
                 : exists() ? groups[int64_t{tile.image()} * pooling.map_count + tile.map()].boxes
                            : Range{0, pooling.boxes.count};
    tile.box_count = tile.boxes.size();
    return tile;
  }
};

// Queues the kernels that fill `schedule`. The result owns its memory.
template <class T>
std::array<c10::DataPtr, 2> make_schedule(const Pooling& pooling, const select::CudaBackwardPlan& plan,
                                          Schedule<T>& schedule);

}  // namespace roi_ops::cuda
