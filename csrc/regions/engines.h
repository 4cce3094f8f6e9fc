// The engines of the region operators.
#pragma once

#include "core/engine.h"
#include "regions/geometry/bezier.h"
#include "regions/geometry/orientations.h"
#include "regions/plan/backward.h"
#include "regions/plan/box_grad.h"
#include "regions/plan/cpu.h"
#include "regions/plan/forward.h"

namespace roi_ops {

ROI_OPS_ENGINE(pool_forward, forward, Pooling, select::CpuReadPlan, select::CudaForwardPlan)
ROI_OPS_ENGINE(pool_backward, backward, Pooling, select::CpuBackwardPlan, select::CudaBackwardPlan)

// The pointer is to a contiguous tensor in the compute type, of the shape of the offsets or else of the boxes.
ROI_OPS_ENGINE(box_gradient, box_gradient, Pooling, select::CpuBoxGradientPlan, select::CudaBoxGradientPlan, void*)
ROI_OPS_ENGINE(box_tangent, box_tangent, Pooling, select::CpuReadPlan, select::PlainPlan, const void*)

ROI_OPS_ENGINE(place_curves, curves, CurveCall, select::PlainPlan, select::PlainPlan)
ROI_OPS_ENGINE(turn_channels, turn, TurnCall, select::TurnPlan, select::PlainPlan)

}  // namespace roi_ops
