// Placing the bins of BezierAlign on the CPU.
#include "core/cpu/threads.h"
#include "regions/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

void place_curves(const CurveCall& call, const select::PlainPlan&, c10::ScalarType dtype) {
  parallel_each(call.columns(), 1, [&](int64_t column) {
    dtype == c10::kDouble ? place_curve_column<double>(call, column) : place_curve_column<float>(call, column);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
