// Placing the bins of BezierAlign on the CPU.
#include "core/cpu/engines.h"
#include "core/cpu/threads.h"
#include "core/serial.h"

namespace roi_ops::cpu {

void place_curves(const CurveCall& call, c10::ScalarType dtype) {
  const auto place = dtype == c10::kDouble ? place_curve_column<double> : place_curve_column<float>;
  const SerialScope scope(select::is_serial(0, call.columns() * call.sampling.bins.y));
  parallel_for(call.columns(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin; column < end; ++column) {
      place(call, column);
    }
  });
}

}  // namespace roi_ops::cpu
