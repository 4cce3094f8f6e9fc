// How a tile of the gradient finds the boxes that touch it. There are three schedules.
//
// direct  Nothing is prepared. Each tile decodes and tests every box. That suits a call so small that any further
//         launch would take longer.
// sorted  A first kernel decodes the boxes, sorts them by image and map, and records the footprint of each: the
//         rectangle of pixels that it reaches. A tile tests the footprints on its own image and map.
// binned  For many boxes or images, that would be quadratic. So first kernels list the boxes that reach each tile of a
//         coarser grid (tile_lists.h), and a tile tests only the list that it lies in. The parts of deformable boxes
//         move on their own, and so are listed one by one.
//
// The last two end with the same step. It makes those tests once for each block's tile, records the first boxes that
// pass, and splits a tile with much work among several blocks.
#pragma once

#include <vector>

#include "regions/cuda/backward/tile_lists.h"
#include "regions/plan/backward.h"

namespace roi_ops::cuda {

using select::ScheduleKind;

// A place is where a tile finds a box: its row (direct), its index in `boxes` (sorted), or an entry of `lists`
// (binned).
template <class T>
struct Schedule {
  ScheduleKind kind;
  TileGrid grid;
  int box_list_size;
  int max_splits;
  int slices;
  float busy_contributions;
  float box_contributions;
  bool lists_rows;        // whether `box_lists` holds rows of the box table, in place of places
  TileLists lists;        // binned
  Box<T>* boxes;          // sorted
  BoxGroup* groups;       // sorted: [images, maps]
  Footprint* footprints;  // of the sorted boxes, or of the binned items
  BlockTile* block_tiles;
  int* box_lists;  // [block tiles, box_list_size]: the places of the first boxes that meet each
  TileSplit* splits;
  int* busy_tiles;  // those that should start early, but are not split; their `splits` is 1
  ScheduleTotals* totals;
  unsigned* arrivals;  // [splits, slices]; the entry of a tile's first split counts those that have finished
  T* partial_sums;     // [splits, slices, sums of a block]

  ROI_OPS_INLINE Item item_at(int place) const {
    return kind == ScheduleKind::Binned ? lists.items[lists.index_at(place)] : Item{place, kWholeBox};
  }
};

// What the direct schedule has in place of a recorded tile.
ROI_OPS_INLINE BlockTile tile_with_all_boxes(const Pooling& pooling, const TileGrid& grid, int index) {
  BlockTile tile = grid.locate(pooling, index);
  tile.boxes = {0, pooling.boxes.count};
  tile.box_count = pooling.boxes.count;
  return tile;
}

struct WeightTable;

// Queues the kernels that fill `schedule`, and the `weights` of the staged kernel. The result owns the schedule's
// memory.
template <class T>
std::vector<Memory> make_schedule(const Pooling& pooling, const select::CudaBackwardPlan& plan, Schedule<T>& schedule,
                                  const WeightTable* weights = nullptr);

}  // namespace roi_ops::cuda
