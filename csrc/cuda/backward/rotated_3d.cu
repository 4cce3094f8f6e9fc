// The transpose of pooling for runs of pixels and for rotated and cuboid boxes. They have kernels of their own, so that
// their geometry costs RoIAlign no registers.
#include "cuda/backward/few_channel_accumulator.cuh"
#include "cuda/backward/gather.cuh"
#include "cuda/backward/other_bins.cuh"
#include "cuda/backward/wide_accumulator.cuh"
#include "cuda/engines.h"

namespace roi_ops::cuda {
namespace {

template <class Contributions, class Bin>
void gather_with(const Pooling& pooling) {
  using S = typename Contributions::Stored;
  has_few_channels<S>(pooling) ? gather<FewChannelAccumulator<S, Contributions::kMax>, Bin>(pooling)
                               : gather<ListAccumulator<WideAccumulator<Contributions>>, Bin>(pooling);
}

}  // namespace

void pool_backward_general(const Pooling& pooling, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    using T = Compute<S>;
    if (!pooling.averages()) {
      gather_with<PixelContributions<S>, PixelMaxTileBin<T>>(pooling);
    } else if (pooling.sampling.has_runs()) {
      gather_with<AverageContributions<S>, PixelAverageTileBin<T>>(pooling);
    } else {
      gather_with<AverageContributions<S>, RotatedOr3dTileBin<T>>(pooling);
    }
  });
}

}  // namespace roi_ops::cuda
