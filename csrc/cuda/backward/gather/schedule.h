// The schedule of a backward pass, which two small kernels work out on the device: the boxes that each block tile must
// look at, and among how many blocks it is split.
#pragma once

#include <c10/core/Allocator.h>

#include "select/cuda/backward.h"

namespace roi_ops::cuda {

// The plan can leave out any array, which is then null. The gather kernel works out what it would have held.
template <class T>
struct Schedule {
  TileGrid grid;
  // The boxes that are pooled, sorted by image, map and row: either decoded, or as their rows.
  Box<T>* boxes;
  int* rows;
  Footprint* footprints;
  BoxGroup* groups;  // [images, maps]
  BlockTile* block_tiles;
  int* box_lists;  // [block tiles, 32]: the first boxes that meet each
  TileSplit* splits;
  int* split_count;
  unsigned* arrivals;  // [splits, slices]; the entry of a tile's first split counts those that have finished
  T* partial_sums;     // [splits, slices, sums of a block]
  int max_splits;
  int slices;

  ROI_OPS_INLINE bool sorted() const { return groups != nullptr; }

  // For a schedule without `block_tiles`.
  ROI_OPS_INLINE BlockTile unplanned_tile(const Pooling& pooling, int index) const {
    BlockTile tile = grid.locate(pooling, index);
    tile.boxes =
        sorted() ? groups[int64_t{tile.image()} * pooling.map_count + tile.map()].boxes : Range{0, pooling.boxes.count};
    tile.box_count = tile.boxes.size();
    return tile;
  }
};

// Queues the kernels that fill `schedule`. The result owns its memory.
template <class T>
c10::DataPtr make_schedule(const Pooling& pooling, const select::CudaBackwardPlan& plan, Schedule<T>& schedule);

}  // namespace roi_ops::cuda
