// The plans for unfold and fold on CUDA.
#pragma once

#include "core/facts.h"
#include "windows/geometry/padding.h"

namespace roi_ops::select {

// The arithmetic that turns a thread's number into offsets.
enum class WindowIndexing : int8_t { Int32In2d, Int32In3d, Int64 };

enum class UnfoldStores : int8_t {
  Scalar,  // a thread copies eight scattered elements of several planes
  Runs,    // the same, as two vectors of neighbouring taps
  Taps,    // a thread steps through the taps of one window of one plane
};

enum class FoldSums : int8_t {
  Dense,    // a thread sums one pixel of several planes at a time
  Single,   // of one plane, with more taps at a time
  Float64,  // as Dense, for sums that are too long for float32
};

constexpr int kWindowThreads = 256;
constexpr int kUnfoldElements = 8;  // of a plane, for each thread
constexpr int kUnfoldVector = 4;

// The kernels for padding modes and weights need more registers, so fewer of their threads run at once. To make up for
// that, each keeps the loads of more planes in flight.
constexpr int planes_at_once(FoldSums sums, bool has_options) {
  return sums == FoldSums::Single ? 1 : has_options && sums == FoldSums::Dense ? 4 : 2;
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

template <class Kernel>
struct CudaWindowsPlan {
  WindowIndexing indexing;
  Kernel variant;
  Windows<int> narrow;  // the call, for 32-bit indexing
  PlaneGrid grid;
  int group_windows;  // for unfold: windows whose elements are numbered tap by tap, so that writes are coalesced
  EdgePlan edges;     // for fold
};

using CudaUnfoldPlan = CudaWindowsPlan<UnfoldStores>;
using CudaFoldPlan = CudaWindowsPlan<FoldSums>;

}  // namespace roi_ops::select
