// The entry points of one instruction set.
#pragma once

#include "core/cpu/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

void pool_forward(const Pooling& pooling, const select::CpuReadPlan& plan, c10::ScalarType dtype);
void pool_backward(const Pooling& pooling, const select::CpuBackwardPlan& plan, c10::ScalarType dtype);
void box_gradient(const Pooling& pooling, const select::CpuBoxGradientPlan& plan, c10::ScalarType dtype, void* result);
void box_tangent(const Pooling& pooling, const select::CpuReadPlan& plan, c10::ScalarType dtype, const void* tangent);
void turn_channels(const TurnCall& call, const select::TurnPlan& plan, c10::ScalarType dtype);
void unfold(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype);
void fold(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype);
void normalize(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype, void* result);
void sum_scores(const ScoreSums& sums, const select::CpuScoresPlan& plan, c10::ScalarType dtype);
void box_iou(const IouCall& call, const select::IouPlan& plan, c10::ScalarType dtype);
void suppress(const NmsCall& call, const select::CpuNmsPlan& plan, c10::ScalarType dtype);
void paste(const PasteCall& call, const select::PastePlan& plan, c10::ScalarType dtype);
void paste_backward(const PasteCall& call, const select::PasteBackwardPlan& plan, c10::ScalarType dtype);

extern const Engines kEngines;

}  // namespace roi_ops::cpu::CPU_CAPABILITY
