// The plans for unfold and fold on CUDA.
#pragma once

#include "core/facts.h"
#include "windows/geometry/padding.h"

namespace roi_ops::select {

// The arithmetic that turns a thread's number into offsets.
enum class WindowIndexing : int8_t { Int32In2d, Int32In3d, Int64, Count };

enum class UnfoldStores : int8_t { Scalar, Vector, Taps, Runs, Count };

enum class FoldSums : int8_t {
  Dense,    // two planes at a time
  Sparse,   // four, since a pixel has about one term
  Float64,  // for sums that are too long for float32
  Single,   // one, with more taps at a time
  Count
};

constexpr bool is_built(WindowIndexing indexing, UnfoldStores stores) {
  return stores >= UnfoldStores::Taps ? indexing == WindowIndexing::Int32In2d
                                      : indexing != WindowIndexing::Int64 || stores == UnfoldStores::Scalar;
}

constexpr bool is_built(WindowIndexing indexing, FoldSums sums) {
  if (sums == FoldSums::Single) {
    return indexing == WindowIndexing::Int32In2d;
  }
  if (sums == FoldSums::Dense) {
    return indexing != WindowIndexing::Int32In3d;
  }
  return (sums == FoldSums::Float64) == (indexing == WindowIndexing::Int64);
}

constexpr int kWindowThreads = 256;
constexpr int kUnfoldElements = 8;  // of a plane, for each thread
constexpr int kUnfoldVector = 4;

// The kernels for padding modes and weights need more registers. With fewer threads, each keeps more loads in flight.
constexpr int planes_at_once(FoldSums sums, bool has_options) {
  return sums == FoldSums::Single ? 1 : sums == FoldSums::Sparse || (has_options && sums == FoldSums::Dense) ? 4 : 2;
}

// A block takes the same piece of each plane in a group, and so works out its offsets once for all of them.
struct PlaneGrid {
  unsigned pieces;
  int planes_per_group;
  unsigned blocks;
};

// The pixels that the padding repeats, where a kernel of their own sums them.
struct EdgePlan {
  PlaneGrid grid;  // no blocks if there is no such kernel
  int lanes;       // for each element
  PixelRun<int64_t> pixels[kWindowAxes][2];
  int64_t elements[kWindowAxes][2];  // of a plane
};

template <class Variant>
struct CudaWindowsPlan {
  WindowIndexing indexing;
  Variant variant;
  const char* reason;
  Windows<int> narrow;  // the call, for 32-bit indexing
  PlaneGrid grid;
  int group_windows;  // for unfold: windows whose elements are numbered tap by tap, so that writes are coalesced
  EdgePlan edges;     // for fold
};

using CudaUnfoldPlan = CudaWindowsPlan<UnfoldStores>;
using CudaFoldPlan = CudaWindowsPlan<FoldSums>;

struct CudaNormalizePlan {
  WindowIndexing indexing;
  const char* reason;
  Windows<int> narrow;
  PlaneGrid grid;
};

// Whether the gradient of a mean divides the image by its totals first, rather than each tap as it is read.
bool cuda_divides_first(const Windows<int64_t>& call);

CudaUnfoldPlan cuda_unfold(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device);
CudaFoldPlan cuda_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device);
CudaNormalizePlan cuda_normalize(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device);

}  // namespace roi_ops::select
