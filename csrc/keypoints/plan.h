// The plans for decoding keypoints.
#pragma once

#include "core/engine.h"
#include "keypoints/geometry.h"

namespace roi_ops {

// A task or block takes one heatmap.
ROI_OPS_ENGINE(decode_keypoints, keypoints, KeypointCall, select::PlainPlan, select::PlainPlan)

}  // namespace roi_ops
