// The plans for pasting masks.
#pragma once

#include "core/facts.h"
#include "paste/geometry.h"

namespace roi_ops::select {

constexpr int kPasteThreads = 256;

struct PastePlan {
  const char* reason;
  bool serial;
  PasteTiling tiling;
};

PastePlan cuda_paste(const PasteCall& call, c10::ScalarType dtype, const CudaFacts& device);
PastePlan cpu_paste(const PasteCall& call, c10::ScalarType dtype, const CpuFacts& cpu);

// A task of the backward pass owns one row of a mask's gradient.
struct PasteBackwardPlan {
  const char* reason;
  bool serial;
};

PasteBackwardPlan cuda_paste_backward(const PasteCall& call, c10::ScalarType dtype, const CudaFacts& device);
PasteBackwardPlan cpu_paste_backward(const PasteCall& call, c10::ScalarType dtype, const CpuFacts& cpu);

}  // namespace roi_ops::select
