// The gather kernels for averages of upright samples. They are the common case, and have every accumulator.
#include "regions/cuda/backward/gather/few_or_wide.cuh"
#include "regions/cuda/backward/gather/narrow_accumulator.cuh"
#include "regions/cuda/backward/gather/tensor_core_accumulator.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {

void gather_average(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  using select::Accumulator;
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    using Bin = AverageTileBin<Compute<S>>;
    switch (plan.accumulator) {
      case Accumulator::Narrow:
        return gather<Accumulator::Narrow, ListAccumulator<NarrowAccumulator<S>>, Bin>(pooling, plan);
      case Accumulator::TensorCore:
        if constexpr (sizeof(S) == 2) {
          gather<Accumulator::TensorCore, ListAccumulator<TensorCoreAccumulator<S>>, Bin>(pooling, plan);
        }
        return;
      default:
        return gather_few_or_wide<AverageContributions, AverageTileBin>(pooling, plan, dtype);
    }
  });
}

}  // namespace roi_ops::cuda
