// The plans for pooling and its derivatives on the CPU. Vectors always run across channels, so the choice is how the
// channels of a pixel are brought together.
#pragma once

#include "geometry/pooling.h"
#include "select/facts.h"

namespace roi_ops::select {

// These depend on the boxes' values, so the engines apply them box by box.
constexpr double kMaxTableBytes = 512 << 10;  // of a thread's taps, which could otherwise outweigh a thin map
constexpr int kCellsPerBin = 2;  // with fewer cells than this for each bin, a whole panel is packed without a search

// The backward pass ends a block of a long sum only after a row of up to this many bins, which must be short beside it.
constexpr int kMaxBinsCountedTogether = 64;

// Bins pass through a buffer a patch at a time. It should stay in the L1 cache, and must stay within a thread's
// scratch.
constexpr int64_t kPatchValuesInCache = 8192;
constexpr int kMaxPatchValues = 1 << 16;

enum class CpuReads : int8_t {
  InPlace,       // from channels_last maps
  Panels,        // a slice of channels of an image is packed into a channels_last panel
  CopiedPanels,  // the same, from a contiguous copy of a position-sensitive map
  Count
};

struct CpuReadPlan {
  CpuReads reads;
  const char* reason;
  bool serial;
  int copy_channels;  // that are copied at a time
  int slice_width;    // of a panel
  bool caches_taps;   // whether a box meets several slices, and so should keep its taps
  // For gradients, whose slices add to one result: a task takes all slices of its boxes, so their order is fixed.
  bool slices_in_order;
};

CpuReadPlan cpu_forward(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu);

// A long sum over channels goes block by block, and on in float64.
struct CpuBoxGradientPlan : CpuReadPlan {
  int block_channels;
  CpuReadPlan last_block;
};

CpuBoxGradientPlan cpu_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CpuFacts& cpu);

enum class CpuWrites : int8_t {
  Tiles,
  CopiedTiles,  // into a contiguous copy of a position-sensitive gradient
  Count
};

// A task of the backward pass takes a tile of pixels and a slice of channels.
struct CpuMapTiling {
  int slice_width;
  PerAxis<int> tile_size;
};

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
