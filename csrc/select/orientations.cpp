#include "select/orientations.h"

#include "select/cpu/threads.h"

namespace roi_ops::select {

TurnPlan cpu_turn(const TurnCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  return {"it has one kernel", is_serial(0, call.boxes.count * call.box_elements)};
}

// The gradient of an angle is one sum, so one block takes all of its box.
TurnPlan cuda_turn(const TurnCall& call, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  const int64_t blocks = ceil_div(call.box_elements, int64_t{kTurnThreads} * kTurnedPerThread);
  return {"it has one kernel", false, call.pass == TurnPass::Gradient ? 1 : blocks};
}

}  // namespace roi_ops::select
