// The transpose of pooling for plain samplings: the choice of sums for the engine in gather.cuh.
#include "cuda/backward/few_channel_accumulator.cuh"
#include "cuda/backward/gather.cuh"
#include "cuda/backward/narrow_accumulator.cuh"
#include "cuda/backward/tensor_core_accumulator.cuh"
#include "cuda/engines.h"

namespace roi_ops::cuda {
namespace {

template <class S, class Bin = UprightTileBin<Compute<S>>>
void gather_plain(const Pooling& pooling) {
  const int channels = pooling.class_channels();
  if (!pooling.averages()) {
    return has_few_channels<S>(pooling) ? gather<FewChannelAccumulator<S, true>, Bin>(pooling)
                                        : gather<ListAccumulator<WideAccumulator<MaxContributions<S>>>, Bin>(pooling);
  }
  if (has_few_channels<S>(pooling)) {
    return channels == 1 ? gather<FewChannelAccumulator<S, false, 1>, Bin>(pooling)
                         : gather<FewChannelAccumulator<S, false>, Bin>(pooling);
  }
  if (channels <= kWarp || too_small_to_plan(pooling)) {
    return gather<ListAccumulator<NarrowAccumulator<S>>, Bin>(pooling);
  }
  if constexpr (sizeof(S) == 2) {
    constexpr int kPack = 8;
    if (channels % kPack == 0 && (pooling.pooled.channel > 1 || holds_packs(pooling.pooled, kPack, sizeof(S)))) {
      return gather<ListAccumulator<TensorCoreAccumulator<S>>, Bin>(pooling);
    }
  }
  gather<ListAccumulator<WideAccumulator<AverageContributions<S>>>, Bin>(pooling);
}

}  // namespace

void pool_backward(const Pooling& pooling, c10::ScalarType dtype) {
  if (!pooling.sampling.plain()) {
    return pool_backward_general(pooling, dtype);
  }
  with_float_type(dtype, [&](auto stored) { gather_plain<decltype(stored)>(pooling); });
}

}  // namespace roi_ops::cuda
