#include "keypoints/plan.h"

namespace roi_ops::select {

PlainPlan cuda_keypoints(const KeypointCall&, c10::ScalarType, const CudaFacts&, Choices& choices) {
  choices.record("columns");
  return {};
}

PlainPlan cpu_keypoints(const KeypointCall& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  choices.record("columns");
  return {is_serial(call.planes() * call.size.y * call.size.x, call.planes())};
}

}  // namespace roi_ops::select
