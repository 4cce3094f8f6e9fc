// The plans for pooling and its derivatives on the CPU. Vectors always run across channels, so the choice is how the
// channels of a pixel are brought together.
#pragma once

#include "core/facts.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::select {

// These depend on the boxes' values, so the engines apply them box by box.
constexpr double kMaxTableBytes = 512 << 10;  // of a thread's taps, which could otherwise outweigh a thin map
constexpr int kCellsPerBin = 2;  // with fewer cells than this for each bin, a whole panel is packed without a search

// The backward pass counts the terms of its long sums a row of bins at a time, unless so many bins of the row can share
// a pixel that a block would overrun, or its taps lie so far apart that counting them one by one is faster.
constexpr int kMaxBinsCountedTogether = 64;
constexpr int kMaxPixelsPerCountedTap = 8;

// Samples over this many pixels apart have no taps to merge, and a tile holds too few of them to repay a table.
constexpr int kSparseSampleStep = 32;
constexpr int kMaxSparseChannels = 16;  // more of them do repay it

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

// Bins pass through a buffer a patch at a time. It should stay in the L1 cache, and must stay within a thread's
// scratch.
constexpr int64_t kPatchValuesInCache = 8192;
constexpr int kMaxPatchValues = 1 << 16;

enum class CpuReads : int8_t {
  InPlace,       // from channels_last maps
  Panels,        // a slice of channels of an image is packed into a channels_last panel
  CopiedPanels,  // the same, from a contiguous copy of a position-sensitive map
  Gathered,      // a few channels are loaded one by one, from any layout; only for the forward pass
  Count
};

struct CpuReadPlan {
  CpuReads reads;
  const char* reason;
  bool serial;
  int copy_channels;  // that are copied at a time
  int slice_width;    // in channels
  bool caches_taps;   // whether a box meets several slices, and so should keep its taps
  // For gradients, whose slices add to one result: a task takes all slices of its boxes, so their order is fixed.
  bool slices_in_order;
};

CpuReadPlan cpu_forward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu);
CpuReadPlan cpu_box_tangent(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu);

// A long sum over channels goes block by block, and on in float64.
struct CpuBoxGradientPlan : CpuReadPlan {
  int block_channels;
  CpuReadPlan last_block;
};

CpuBoxGradientPlan cpu_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu);

enum class CpuWrites : int8_t {
  Tiles,
  CopiedTiles,  // into a contiguous copy of a position-sensitive gradient
  Argmax,       // for RoIPool in max mode, element by element
  Count
};

// A task of the backward pass takes a slice of channels and a band along band_axis().
struct CpuMapTiling {
  int slice_width;
  int lines_in_cache;         // rows or columns of a tile
  int lines_in_shared_cache;  // max_lines, for boxes that cost too much to cut so finely
  int max_lines;
  int tiles_per_box;  // that a box of the mean size should meet at most
  bool lists_boxes;   // by tile, since a fixed number of samples leaves most tiles of a large box empty
};

// Rows or columns. A task takes one tile, or several under very large boxes.
struct CpuTileLines {
  int tile;
  int task;
};

// `mean_reach` is the rows or columns that a box reaches on average.
CpuTileLines tile_lines(const CpuMapTiling& tiling, int64_t mean_reach);

struct CpuBackwardPlan {
  CpuWrites writes;
  const char* reason;
  bool serial;
  int copy_channels;
  CpuMapTiling maps[kMaxMaps];
};

CpuBackwardPlan cpu_backward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu);

inline int64_t slice_count(const Pooling& pooling, int width) {
  return int64_t{pooling.sections()} * ceil_div(pooling.class_channels(), width);
}

}  // namespace roi_ops::select
