// The plans and the engines of unfold and fold.
#pragma once

#include "core/blocked_sum.h"
#include "core/engine.h"
#include "windows/geometry/windows.h"

namespace roi_ops::select {

// Past this many windows on a pixel, fold adds in float64 on either device. No other sum adds to its rounding error, so
// it may have twice the terms of a block (core/blocked_sum.h).
constexpr int kMaxFloat32Windows = 2 * kBlockTerms;

constexpr const char* kLongSumsReason = "so many windows read a pixel that a float32 sum would drift";

inline bool has_long_sums(const Windows<int64_t>& call, c10::ScalarType dtype) {
  int64_t terms = 1;
  for (const WindowAxis<int64_t>& axis : call.axes) {
    terms *= lesser(ceil_div(axis.kernel, axis.tap_step), axis.windows);
  }
  return c10::isFloatingType(dtype) && dtype != c10::kDouble && terms > kMaxFloat32Windows;
}

enum class CpuWindowsKernel : int8_t {
  Lines,         // one row of the image at a time
  Table,         // through a table of each tap's pixel, which all planes share
  Taps,          // only for fold: one tap of all windows at a time, into the sums of a plane
  Float64Lines,  // only for fold
};

struct CpuWindowsPlan {
  CpuWindowsKernel kernel;
  bool serial;
  bool by_window;  // whether a line goes window by window, rather than tap by tap
};

// On CUDA, the arithmetic that turns a thread's number into offsets.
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

namespace roi_ops {

ROI_OPS_ENGINE(unfold, unfold, Windows<int64_t>, select::CpuWindowsPlan, select::CudaWindowsPlan)
ROI_OPS_ENGINE(fold, fold, Windows<int64_t>, select::CpuWindowsPlan, select::CudaWindowsPlan)
// Fills the table of total weights that the gradient of a mean divides by. The call is WindowTotals::table.
ROI_OPS_ENGINE(normalize, normalize, Windows<int64_t>, select::PlainPlan, select::CudaWindowsPlan, void*)

}  // namespace roi_ops
