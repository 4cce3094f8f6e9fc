// The plans for unfold and fold on CUDA.
#pragma once

#include "geometry/windows/windows.h"
#include "select/facts.h"

namespace roi_ops::select {

// The arithmetic that turns a thread's number into offsets.
enum class WindowIndexing : int8_t { Int32In2d, Int32In3d, Int64, Count };

enum class UnfoldStores : int8_t { Scalar, Vector, Taps, Count };

enum class FoldSums : int8_t {
  Dense,    // two planes at a time
  Sparse,   // four, since a pixel has about one term
  Float64,  // for sums that are too long for float32
  Count
};

constexpr bool is_built(WindowIndexing indexing, UnfoldStores stores) {
  return stores == UnfoldStores::Taps ? indexing == WindowIndexing::Int32In2d
                                      : indexing != WindowIndexing::Int64 || stores == UnfoldStores::Scalar;
}

constexpr bool is_built(WindowIndexing indexing, FoldSums sums) {
  if (sums == FoldSums::Dense) {
    return indexing != WindowIndexing::Int32In3d;
  }
  return (sums == FoldSums::Float64) == (indexing == WindowIndexing::Int64);
}

constexpr int kWindowThreads = 256;
constexpr int kUnfoldElements = 8;  // of a plane, for each thread
constexpr int kUnfoldVector = 4;

constexpr int planes_at_once(FoldSums sums) {
  return sums == FoldSums::Sparse ? 4 : 2;
}

// A block takes the same piece of each plane in a group, and so works out its offsets once for all of them.
struct PlaneGrid {
  unsigned pieces;
  int planes_per_group;
  unsigned blocks;
};

template <class Variant>
struct CudaWindowsPlan {
  WindowIndexing indexing;
  Variant variant;
  const char* reason;
  Windows<int> narrow;  // the call, for 32-bit indexing
  PlaneGrid grid;
  int group_windows;  // for unfold: windows whose elements are numbered tap by tap, so that writes are coalesced
  PlaneGrid edges;    // for fold: a warp for each element on a replicated edge, or no blocks if threads sum those too
};

using CudaUnfoldPlan = CudaWindowsPlan<UnfoldStores>;
using CudaFoldPlan = CudaWindowsPlan<FoldSums>;

struct CudaNormalizePlan {
  WindowIndexing indexing;
  const char* reason;
  Windows<int> narrow;
  PlaneGrid grid;
};

CudaUnfoldPlan cuda_unfold(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device);
CudaFoldPlan cuda_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device);
CudaNormalizePlan cuda_normalize(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device);

}  // namespace roi_ops::select
