// The plan for the backward kernel of RoIPool that scatters in shared memory (regions/cuda/backward/fixed_point.cu).
#include <algorithm>

#include "core/blocked_sum.h"
#include "regions/plan/backward.h"

namespace roi_ops::select {
namespace {

// A block tests all boxes, and reads all bins of its image in one channel. So the work is linear only for few images,
// and for planes that need few blocks.
constexpr int kMaxFixedPointImages = 64;
constexpr int kMaxBands = 3;
// It numbers the bins of as many boxes as it has threads with a SmallDivisor, and adds up its chunks in float32.
constexpr int kMaxFixedPointBins = (1 << 20) / kFixedPointThreads;
constexpr int kMaxFixedPointElements = 2 * kBlockTerms * kFixedPointThreads * kFixedPointElements;

constexpr int kFixedPointPixelBytes = 12;
constexpr int kBoxListBytes = 4 << 10;  // of a block's shared memory

}  // namespace

bool can_sum_in_fixed_point(const Pooling& pooling, c10::ScalarType dtype) {
  const Map& map = pooling.maps[0];
  const int64_t boxes = pooling.boxes.count;
  const bool dense = has_dense_planes(map.pixels, map.size) &&
                     has_dense_planes(pooling.pooled, pooling.sampling.bins) &&
                     has_same_strides(pooling.pooled, pooling.argmax);
  const bool small = pooling.images <= kMaxFixedPointImages &&
                     int64_t{map.size.y} * map.size.x <= int64_t{kMaxBands} * kMaxBandPixels &&
                     pooling.bin_count() <= kMaxFixedPointBins &&
                     boxes * (pooling.bin_count() + kFixedPointElements) <= kMaxFixedPointElements &&
                     boxes * pooling.pooled.batch <= std::numeric_limits<int>::max() / 2;
  return pooling.is(BinKind::Pixels) && !pooling.averages() && dtype != c10::kDouble && dense && small;
}

void tile_fixed_point(const Pooling& pooling, const CudaFacts& device, CudaBackwardPlan& plan) {
  const int pixels = pooling.maps[0].size.y * pooling.maps[0].size.x;
  plan.max_shared_bytes = device.max_shared_bytes - kBoxListBytes;
  plan.band_pixels =
      even_piece(pixels, std::min(kMaxBandPixels, plan.max_shared_bytes / kFixedPointPixelBytes - kWarp));
  plan.shared_bytes = (plan.band_pixels + kWarp) * kFixedPointPixelBytes;
  plan.blocks = grid_of(int64_t{pooling.images} * pooling.channels * ceil_div(pixels, plan.band_pixels));
}

}  // namespace roi_ops::select
