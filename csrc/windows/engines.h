// The engines of the window operators.
#pragma once

#include "core/engine.h"
#include "windows/plan/cpu.h"
#include "windows/plan/cuda.h"

namespace roi_ops {

ROI_OPS_ENGINE(unfold, unfold, Windows<int64_t>, select::CpuWindowsPlan, select::CudaWindowsPlan)
ROI_OPS_ENGINE(fold, fold, Windows<int64_t>, select::CpuWindowsPlan, select::CudaWindowsPlan)
// Fills the table of total weights that the gradient of a mean divides by. The call is WindowTotals::table.
ROI_OPS_ENGINE(normalize, normalize, Windows<int64_t>, select::PlainPlan, select::CudaWindowsPlan, void*)

}  // namespace roi_ops
