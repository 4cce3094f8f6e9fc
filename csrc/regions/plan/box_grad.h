// The plans for the derivatives with respect to boxes or offsets on CUDA.
#pragma once

#include "regions/plan/map_reads.h"

namespace roi_ops::select {

// The classes of regions/geometry/box_derivatives.h.
enum class BoxGradientBins : int8_t { Average, Max, Rotated, Volume, Precise, Count };

enum class BoxGradientKernel : int8_t {
  // Each lane works out the geometry of its own samples.
  DirectPacked,
  DirectStrided,
  // The lanes first fill a table of samples, and then read each sample together.
  TablePacked,
  TableStrided,
  // For offsets: the samples of a bin are merged into taps.
  MergedPacked,
  MergedStrided,
  Count
};

constexpr bool uses_table(BoxGradientKernel kernel) {
  return kernel == BoxGradientKernel::TablePacked || kernel == BoxGradientKernel::TableStrided;
}

constexpr bool merges_samples(BoxGradientKernel kernel) {
  return kernel == BoxGradientKernel::MergedPacked || kernel == BoxGradientKernel::MergedStrided;
}

// An entry of the table holds four pixels, which is all that a bilinear sample reads.
constexpr bool is_built(BoxGradientBins bins, BoxGradientKernel kernel) {
  if (merges_samples(kernel)) {
    return bins == BoxGradientBins::Average;
  }
  return !uses_table(kernel) || (bins != BoxGradientBins::Volume && bins != BoxGradientBins::Precise);
}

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
  BoxGradientBins bins;
  BoxGradientKernel kernel;
  const char* reason;
  MapReads reads;
  BoxGradientTiling tiling;
  unsigned blocks;
};

CudaBoxGradientPlan cuda_box_gradient(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device);

struct CudaBoxTangentPlan {
  BoxGradientBins bins;
  bool channels_fastest;  // among neighbouring threads
  const char* reason;
};

CudaBoxTangentPlan cuda_box_tangent(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device);

}  // namespace roi_ops::select
