// The plans for pooling and its derivatives on the CPU. Vectors always run across channels, so the choice is how the
// channels of a pixel are brought together.
#pragma once

#include "core/facts.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::select {

// The limits down to kMaxSparseChannels depend on the boxes' values, so the kernels apply them box by box.

// A thread's table of taps stays under this size. On a thin map it could otherwise be larger than the map.
constexpr double kMaxTableBytes = 512 << 10;
// A panel is packed only in the cells of the map that boxes read. If it has fewer cells than this for each bin, finding
// those takes longer than packing all of it.
constexpr int kCellsPerBin = 2;

// The backward pass counts the terms on each pixel, to end the blocks of long sums. It counts a whole row of bins at
// once, unless more of its bins than this can share a pixel, which would overrun a block, or unless its taps lie more
// pixels apart than this, so that counting them one by one is faster.
constexpr int kMaxBinsCountedTogether = 64;
constexpr int kMaxPixelsPerCountedTap = 8;

// Samples that lie over this many pixels apart are placed one by one. A tile holds too few of them to repay a table of
// taps, unless that serves more than kMaxSparseChannels.
constexpr int kSparseSampleStep = 32;
constexpr int kMaxSparseChannels = 16;

constexpr int kGatheredChannels = 4;  // that CpuReads::Gathered loads into one vector

constexpr int kWidestSlice = 256;  // of a channels_last gradient, which needs no transposing
constexpr int kShortLanes = 4;

// The values that a pixel of a tile holds for a slice of channels: whole vectors, or a short one for an average of
// very few channels.
ROI_OPS_INLINE int tile_lanes(const Pooling& pooling, int channels, int vector_lanes) {
  if (pooling.averages() && pooling.class_channels() <= kShortLanes && kShortLanes <= vector_lanes) {
    return pooling.class_channels() == 1 ? 1 : kShortLanes;
  }
  return ceil_div(channels, vector_lanes) * vector_lanes;
}

// Maps are cut into bands of whole rows, or of whole columns if a few rows would make up much of the map.
ROI_OPS_INLINE Dim band_axis(PerAxis<int> size) {
  constexpr int kMaxAspectRatio = 16;
  return size.x / kMaxAspectRatio > size.y ? Dim::X : Dim::Y;
}

// Bins pass through a buffer, a patch of them at a time. It should hold this many values, to stay in the L1 cache, and
// must not hold more than kMaxPatchValues.
constexpr int64_t kPatchValuesInCache = 8192;
constexpr int kMaxPatchValues = 1 << 16;

enum class CpuReads : int8_t {
  InPlace,       // from channels_last maps
  Panels,        // a slice of channels of an image is packed into a channels_last panel
  CopiedPanels,  // the same, from a contiguous copy of a position-sensitive map
  Gathered,      // a few channels are loaded one by one, from any layout; only for the forward pass
};

struct CpuReadPlan {
  CpuReads reads;
  bool serial;
  int slice_width;   // in channels
  bool caches_taps;  // whether a box meets several slices, and so should keep its taps
  // For gradients, whose slices add to one result: a task takes all slices of its boxes, so their order is fixed.
  bool slices_in_order;
};

// The sum over very many channels is cut into blocks, whose results are added in float64.
struct CpuBoxGradientPlan : CpuReadPlan {
  int block_channels;
  CpuReadPlan last_block;
};

enum class CpuWrites : int8_t {
  Tiles,
  CopiedTiles,  // into a contiguous copy of a position-sensitive gradient
  Argmax,       // for RoIPool in max mode, element by element
};

// A task of the backward pass takes a slice of channels and a band along band_axis().
struct CpuMapTiling {
  int slice_width;
  // The rows or columns of a tile that fit in the L2 cache, in the L3 cache, and in scratch memory. Only upright boxes
  // are cheap enough to cut for the L3 cache; for the others the second equals the third.
  int lines_in_cache;
  int lines_in_shared_cache;
  int max_lines;
  int tiles_per_box;  // that a box of the mean size should meet at most
  bool lists_boxes;   // by tile, since a fixed number of samples leaves most tiles of a large box empty
};

// The rows or columns of a tile, and of a task. A task takes one tile, or several if the boxes are very large.
struct CpuTileLines {
  int tile;
  int task;
};

// `mean_reach` is the rows or columns that a box reaches on average.
CpuTileLines tile_lines(const CpuMapTiling& tiling, int64_t mean_reach);

struct CpuBackwardPlan {
  CpuWrites writes;
  bool serial;
  CpuMapTiling maps[kMaxMaps];
};

inline int64_t slice_count(const Pooling& pooling, int width) {
  return int64_t{pooling.sections()} * ceil_div(pooling.class_channels(), width);
}

// To turn orientations, a task takes so many bins of one box, and goes through them so many channels at a time.
struct TurnPlan {
  bool serial;
  int piece_channels;
  int piece_bins;
};

}  // namespace roi_ops::select
