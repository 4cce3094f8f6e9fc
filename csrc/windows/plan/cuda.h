// The plans for unfold and fold on CUDA.
#pragma once

#include "core/facts.h"
#include "windows/geometry/windows.h"

namespace roi_ops::select {

// The arithmetic that turns a thread's number into offsets.
enum class WindowIndexing : int8_t { Int32In2d, Int32In3d, Int64 };

constexpr int kWindowThreads = 256;
constexpr int kUnfoldElements = 8;  // of a plane, for each thread

// Fold with a weight needs more registers, so fewer of its threads run at once. To make up for that, each keeps the
// loads of more planes in flight.
constexpr int planes_at_once(bool in_float64, bool weighted) {
  return weighted && !in_float64 ? 4 : 2;
}

// A block takes the same piece of each plane in a group, and so works out its offsets once for all of them.
struct PlaneGrid {
  unsigned pieces;
  int planes_per_group;
  unsigned blocks;
};

struct CudaWindowsPlan {
  WindowIndexing indexing;
  Windows<int> narrow;  // the call, for 32-bit indexing
  PlaneGrid grid;
  bool by_taps;       // for unfold: a thread steps through the taps of one window, rather than through planes
  int group_windows;  // for unfold: windows whose elements are numbered tap by tap, so that writes are coalesced
  bool in_float64;    // for fold, where sums are too long for float32
};

}  // namespace roi_ops::select
