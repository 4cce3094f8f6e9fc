// The two accumulators that serve every kind of bin.
#pragma once

#include "cuda/backward/gather/few_channel_accumulator.cuh"
#include "cuda/backward/gather/gather.cuh"
#include "cuda/backward/gather/wide_accumulator.cuh"

namespace roi_ops::cuda {

template <template <class> class Contributions, template <class> class Bin>
void gather_few_or_wide(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    using Few = FewChannelAccumulator<S, Contributions<S>::kMax>;
    using Wide = ListAccumulator<WideAccumulator<Contributions<S>>>;
    plan.accumulator == select::Accumulator::Wide
        ? gather<select::Accumulator::Wide, Wide, Bin<Compute<S>>>(pooling, plan)
        : gather<select::Accumulator::FewChannels, Few, Bin<Compute<S>>>(pooling, plan);
  });
}

}  // namespace roi_ops::cuda
