// The plans for soft NMS.
#pragma once

#include "core/engine.h"
#include "soft_nms/geometry.h"

namespace roi_ops::select {

constexpr int kMaxSoftThreads = 1024;

struct CudaSoftNmsPlan {
  int threads;
  int blocks;  // each takes the groups that start among a warp's worth of places
};

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(decay_scores, soft_nms, SoftNmsCall, select::PlainPlan, select::CudaSoftNmsPlan)

}  // namespace roi_ops
