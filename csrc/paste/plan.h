// The plans for pasting masks.
#pragma once

#include "core/engine.h"
#include "paste/geometry.h"

namespace roi_ops::select {

constexpr int kPasteThreads = 256;

struct PastePlan {
  bool serial;
  PasteTiling tiling;
};

// A few blocks would take long over a huge image, so it is cut into tiles whose sums are added in the end.
struct CudaPasteBackwardPlan {
  PasteTiling tiling;
};

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(paste, paste, PasteCall, select::PastePlan, select::PastePlan)
// A task or block owns one row of a mask's gradient.
ROI_OPS_ENGINE(paste_backward, paste_backward, PasteCall, select::PlainPlan, select::CudaPasteBackwardPlan)

}  // namespace roi_ops
