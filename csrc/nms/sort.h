// The order in which NMS takes its candidates.
#pragma once

#include "core/cuda/runtime.h"

#include "nms/plan.h"

namespace roi_ops::cuda {

// Returns int32 [images, count]: each image's candidates by falling score, the lower index first on a tie, and those
// that take no part last. Indices count through all images.
Memory sort_candidates(const NmsCall& call, select::NmsSort sort);

}  // namespace roi_ops::cuda
