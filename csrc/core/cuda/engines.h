// The CUDA engines of binding/engines.h. They queue work on the current stream of the current device, and never wait.
#pragma once

#include "iou/plan.h"
#include "nms/plan.h"
#include "paste/plan.h"
#include "regions/geometry/bezier.h"
#include "regions/plan/backward.h"
#include "regions/plan/box_grad.h"
#include "regions/plan/forward.h"
#include "regions/plan/turn.h"
#include "scores/plan.h"
#include "windows/plan/cuda.h"

namespace roi_ops::cuda {

select::CudaFacts device_facts();

void pool_forward(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype);
void pool_backward(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype);
void box_gradient(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, c10::ScalarType dtype, void* result);
void box_tangent(const Pooling& pooling, const select::CudaBoxTangentPlan& plan, c10::ScalarType dtype,
                 const void* tangent);
void place_curves(const CurveCall& call, c10::ScalarType dtype);
void turn_channels(const TurnCall& call, const select::TurnPlan& plan, c10::ScalarType dtype);
void unfold(const Windows<int64_t>& call, const select::CudaUnfoldPlan& plan, c10::ScalarType dtype);
void fold(const Windows<int64_t>& call, const select::CudaFoldPlan& plan, c10::ScalarType dtype);
void normalize(const Windows<int64_t>& call, const select::CudaNormalizePlan& plan, c10::ScalarType dtype,
               void* result);
void sum_scores(const ScoreSums& sums, const select::CudaScoresPlan& plan, c10::ScalarType dtype);
void box_iou(const IouCall& call, const select::IouPlan& plan, c10::ScalarType dtype);
void suppress(const NmsCall& call, const select::CudaNmsPlan& plan, c10::ScalarType dtype);
void paste(const PasteCall& call, const select::PastePlan& plan, c10::ScalarType dtype);
void paste_backward(const PasteCall& call, const select::PasteBackwardPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
