// The plans for unfold and fold on the CPU.
#pragma once

#include "core/facts.h"
#include "windows/geometry/windows.h"

namespace roi_ops::select {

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

}  // namespace roi_ops::select
