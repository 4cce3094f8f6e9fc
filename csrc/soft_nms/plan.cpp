#include "soft_nms/plan.h"

namespace roi_ops::select {

CudaSoftNmsPlan cuda_soft_nms(const SoftNmsCall& call, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/,
                              Choices& choices) {
  choices.record("groups");
  const int warps = ceil_div(call.boxes.count, kWarp);
  return {lesser(warps * kWarp, kMaxSoftThreads), call.groups == nullptr ? 1 : warps};
}

PlainPlan cpu_soft_nms(const SoftNmsCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/, Choices& choices) {
  choices.record("groups");
  return {is_serial(int64_t{4} * call.boxes.count, call.boxes.count)};
}

}  // namespace roi_ops::select
