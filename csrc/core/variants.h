// The names of the kernel variants, as the log prints them and docs/kernels.md lists them.
#pragma once

#include <string>
#include <vector>

#include "iou/plan.h"
#include "nms/plan.h"
#include "paste/plan.h"
#include "regions/plan/backward.h"
#include "regions/plan/box_grad.h"
#include "regions/plan/cpu.h"
#include "regions/plan/forward.h"
#include "regions/plan/turn.h"
#include "scores/plan.h"
#include "windows/plan/cpu.h"
#include "windows/plan/cuda.h"

namespace roi_ops::select {

std::string variant_name(const CpuReadPlan& plan);
std::string variant_name(const CpuBackwardPlan& plan);
std::string variant_name(const CpuWindowsPlan& plan);
std::string variant_name(const CpuScoresPlan& plan);
std::string variant_name(const CudaForwardPlan& plan);
std::string variant_name(const CudaBackwardPlan& plan);
std::string variant_name(const CudaBoxGradientPlan& plan);
std::string variant_name(const CudaBoxTangentPlan& plan);
std::string variant_name(const CudaUnfoldPlan& plan);
std::string variant_name(const CudaFoldPlan& plan);
std::string variant_name(const CudaNormalizePlan& plan);
std::string variant_name(const CudaScoresPlan& plan);
std::string variant_name(const IouPlan& plan);
std::string variant_name(const CpuNmsPlan& plan);
std::string variant_name(const CudaNmsPlan& plan);
std::string variant_name(const TurnPlan& plan);
std::string variant_name(const PastePlan& plan);
std::string variant_name(const PasteBackwardPlan& plan);

// Each as "DIRECTION DEVICE VARIANT".
std::vector<std::string> all_variants();

}  // namespace roi_ops::select
