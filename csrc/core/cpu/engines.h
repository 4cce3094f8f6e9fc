// The CPU engines of binding/engines.h. Each source in the subfolders is compiled once for every instruction set, into
// a namespace of that name.
#pragma once

#include <c10/core/ScalarType.h>

#include <string>
#include <vector>

#include "iou/plan.h"
#include "nms/plan.h"
#include "paste/plan.h"
#include "regions/geometry/bezier.h"
#include "regions/plan/cpu.h"
#include "regions/plan/turn.h"
#include "scores/plan.h"
#include "windows/plan/cpu.h"

namespace roi_ops::cpu {

struct Engines {
  const char* instruction_set;
  int float_lanes;
  int double_lanes;
  void (*pool_forward)(const Pooling&, const select::CpuReadPlan&, c10::ScalarType);
  void (*pool_backward)(const Pooling&, const select::CpuBackwardPlan&, c10::ScalarType);
  void (*box_gradient)(const Pooling&, const select::CpuBoxGradientPlan&, c10::ScalarType, void*);
  void (*box_tangent)(const Pooling&, const select::CpuReadPlan&, c10::ScalarType, const void*);
  void (*turn_channels)(const TurnCall&, const select::TurnPlan&, c10::ScalarType);
  void (*unfold)(const Windows<int64_t>&, const select::CpuWindowsPlan&, c10::ScalarType);
  void (*fold)(const Windows<int64_t>&, const select::CpuWindowsPlan&, c10::ScalarType);
  void (*normalize)(const Windows<int64_t>&, const select::CpuWindowsPlan&, c10::ScalarType, void*);
  void (*sum_scores)(const ScoreSums&, const select::CpuScoresPlan&, c10::ScalarType);
  void (*box_iou)(const IouCall&, const select::IouPlan&, c10::ScalarType);
  void (*suppress)(const NmsCall&, const select::CpuNmsPlan&, c10::ScalarType);
  void (*paste)(const PasteCall&, const select::PastePlan&, c10::ScalarType);
  void (*paste_backward)(const PasteCall&, const select::PasteBackwardPlan&, c10::ScalarType);
};

// The widest set that this build has and that ATen uses, so that ATEN_CPU_CAPABILITY governs both.
const Engines& engines();

std::vector<std::string> built_instruction_sets();

// It is too little work to be built for each instruction set.
void place_curves(const CurveCall& call, c10::ScalarType dtype);

}  // namespace roi_ops::cpu
