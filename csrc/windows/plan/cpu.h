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
  Count
};

// What unfold by lines divides by the totals of a mean.
enum class CpuMeanDivides : int8_t {
  Rows,     // for each line that reads them
  Planes,   // once
  Weights,  // for the outer windows of a line, and once for all the others
};

struct CpuWindowsPlan {
  CpuWindowsKernel kernel;
  const char* reason;
  bool serial;
  bool by_window;  // whether a line goes window by window, rather than tap by tap
  CpuMeanDivides mean_divides;
};

// What a call may take beyond the size of its tensors, whatever the number of threads.
constexpr int64_t kSpareWindowBytes = 2 << 20;

// At most how many sums the engine keeps for a weight or a mean, apart from buffers of under a megabyte for each
// thread.
int64_t cpu_weighting_values(const Windows<int64_t>& call, bool unfolds, bool widens);

CpuWindowsPlan cpu_unfold(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& cpu);
CpuWindowsPlan cpu_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& cpu);
CpuWindowsPlan cpu_normalize(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& cpu);

}  // namespace roi_ops::select
