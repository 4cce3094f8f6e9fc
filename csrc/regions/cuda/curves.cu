// Placing the bins of BezierAlign on CUDA: a thread for each column of bins.
#include "core/cuda/runtime.h"
#include "regions/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 64;  // few, so that a few hundred curves spread over the device

template <class T>
__global__ void place_curve_columns(const __grid_constant__ CurveCall call) {
  const int64_t column = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (column < call.columns()) {
    place_curve_column<T>(call, column);
  }
}

}  // namespace

void place_curves(const CurveCall& call, const select::PlainPlan&, c10::ScalarType dtype) {
  const auto kernel = dtype == c10::kDouble ? place_curve_columns<double> : place_curve_columns<float>;
  launch_kernel(kernel, grid_of(ceil_div<int64_t>(call.columns(), kThreads)), kThreads, 0, call);
}

}  // namespace roi_ops::cuda
