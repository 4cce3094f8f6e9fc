// The two accumulators that serve every kind of bin.
#pragma once

#include "regions/cuda/backward/gather/few_channel_accumulator.cuh"
#include "regions/cuda/backward/gather/gather.cuh"
#include "regions/cuda/backward/gather/wide_accumulator.cuh"

namespace roi_ops::cuda {

// The incoming gradient has the type that Contributions is given, and the maps have S.
template <class S, class Contributions, template <class> class Bin>
void gather_few_or_wide(const Pooling& pooling, const select::CudaBackwardPlan& plan) {
  using Few = FewChannelAccumulator<S, Contributions::kMax, typename Contributions::Gradient>;
  using Wide = ListAccumulator<WideAccumulator<S, Contributions>>;
  plan.accumulator == select::Accumulator::Wide
      ? gather<select::Accumulator::Wide, Wide, Bin<Compute<S>>>(pooling, plan)
      : gather<select::Accumulator::FewChannels, Few, Bin<Compute<S>>>(pooling, plan);
}

template <template <class> class Contributions, template <class> class Bin>
void gather_few_or_wide(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    gather_few_or_wide<decltype(stored), Contributions<decltype(stored)>, Bin>(pooling, plan);
  });
}

}  // namespace roi_ops::cuda
