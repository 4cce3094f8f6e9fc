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

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(paste, paste, PasteCall, select::PastePlan, select::PastePlan)
// A task or block owns one row of a mask's gradient.
ROI_OPS_ENGINE(paste_backward, paste_backward, PasteCall, select::PlainPlan, select::PlainPlan)

}  // namespace roi_ops
