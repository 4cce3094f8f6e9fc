// The plans for the derivatives with respect to boxes or offsets on CUDA.
#pragma once

#include "regions/plan/map_reads.h"

namespace roi_ops::select {

enum class BoxGradientKernel : int8_t {
  Direct,  // each lane works out the geometry of its own samples
  Table,   // the lanes first fill a table of samples, and then read each sample together
  Merged,  // for offsets: the samples of a bin are merged into taps
};

constexpr int kBoxGradientThreads = 128;
constexpr int kMergedThreads = 256;
constexpr int kMergedBins = 32;  // of a block
constexpr int kMaxMergedRatio = 4;

// Bytes are frames and masks, which have too few channels for vectors.
constexpr bool has_packed_products(int element_size) {
  return element_size > 1;
}

// The vectors of channels whose incoming gradient a lane keeps in registers: eight values, or four of float64.
constexpr int packs_per_lane(int element_size) {
  return element_size == 2 ? 1 : 2;
}

// An output is the gradient of one box, or of one class and part of its offsets. It is a sum over channels and over
// items, where an item is a share of the samples of one bin. A warp takes a slice of channels and a chunk of items.
struct BoxGradientTiling {
  PerAxis<int> shares;  // of a bin
  bool by_bins;         // items are numbered bin by bin, rather than row by row as they lie on the map
  int channel_lanes;    // that share an item; a power of two
  int slice_width;
  int slices;
  int chunk_items;
  int chunks;
  int64_t outputs;
};

struct CudaBoxGradientPlan {
  BoxGradientKernel kernel;
  MapReads reads;
  BoxGradientTiling tiling;
  unsigned blocks;
};

}  // namespace roi_ops::select
