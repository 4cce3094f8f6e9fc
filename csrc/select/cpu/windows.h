// The plans for unfold and fold on the CPU.
#pragma once

#include "geometry/windows/windows.h"
#include "select/facts.h"

namespace roi_ops::select {

enum class CpuWindowsKernel : int8_t {
  Lines,         // one row of the image at a time
  Table,         // through a table of each tap's pixel, which all planes share
  Float64Lines,  // only for fold
  Count
};

struct CpuWindowsPlan {
  CpuWindowsKernel kernel;
  const char* reason;
  bool serial;
  bool by_window;          // whether a line goes window by window, rather than tap by tap
  bool tabulates_weights;  // for unfold by lines: whether all planes share a table of each tap's weight over its total
};

CpuWindowsPlan cpu_unfold(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& cpu);
CpuWindowsPlan cpu_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& cpu);
CpuWindowsPlan cpu_normalize(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& cpu);

}  // namespace roi_ops::select
