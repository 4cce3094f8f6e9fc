// RoIScorePool on CUDA, for classes that lie together. Neighbouring threads take neighbouring classes, so their loads
// coalesce, and the rows of a block share out the terms.
#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "scores/classes.h"

namespace roi_ops::cuda {
namespace {

constexpr int kDepth = 8;  // loads that a thread has in flight

// Each few terms are added in float32, and those sums in float64, so that a long line does not drift.
template <class S>
__device__ __forceinline__ double sum_line(const S* line, int64_t length, int64_t step) {
  double total = 0;
  for (int64_t first = threadIdx.y; first < length; first += int64_t{kDepth} * blockDim.y) {
    const auto left = static_cast<unsigned>(lesser<int64_t>(length - first, int64_t{kDepth} * blockDim.y));
    const S* term = line + first * step;
    S terms[kDepth] = {};
#pragma unroll
    for (unsigned k = 0; k < kDepth; ++k, term += step * blockDim.y) {
      if (k * blockDim.y < left) {
        terms[k] = load_pack<1>(term).values[0];
      }
    }
    Compute<S> batch = 0;
#pragma unroll
    for (const S value : terms) {
      batch += widened(value);
    }
    total += batch;
  }
  return total;
}

template <class S, class T = Compute<S>>
__global__ __launch_bounds__(select::kMaxClassThreads) void sum_classes(const __grid_constant__ ScoreSums sums) {
  __shared__ T partial_sums[select::kMaxClassThreads];
  const int64_t number = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t image_and_part = number / sums.classes;
  const int64_t category = number - image_and_part * sums.classes;
  const int64_t image = image_and_part / sums.parts;
  const auto part = static_cast<int>(image_and_part - image * sums.parts);
  double own = 0;
  for (int index = 0; image < sums.images && index < sums.input_count; ++index) {
    const ScoreInput& input = sums.inputs[index];
    const ScoreShare share = score_share(sums, input, image, category, part);
    const S* first = static_cast<const S*>(input.data) + share.offset;
    const bool by_rows = share.length >= share.rows;
    for (int64_t line = 0; line < (by_rows ? share.rows : share.length); ++line) {
      own += sum_line(first + line * (by_rows ? share.row_stride : input.step), by_rows ? share.length : share.rows,
                      by_rows ? input.step : share.row_stride);
    }
  }
  auto total = static_cast<T>(own);
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (unsigned distance = blockDim.y / 2; distance > 0; distance /= 2) {
    if (threadIdx.y >= distance && threadIdx.y < 2 * distance) {
      partial_sums[thread] = total;
    }
    __syncthreads();
    total += threadIdx.y < distance ? partial_sums[thread + distance * blockDim.x] : 0;
  }
  if (threadIdx.y == 0 && image < sums.images) {
    store_piece<S>(sums, (image * sums.classes + category) * sums.parts + part, total);
  }
}

}  // namespace

void sum_across_classes(const ScoreSums& sums, const select::CudaScoresPlan& plan, c10::ScalarType dtype) {
  const unsigned grid = grid_of(ceil_div<int64_t>(sums.images * sums.classes * sums.parts, plan.block.x));
  with_float_type(dtype, [&](auto stored) {
    sum_classes<decltype(stored)><<<grid, dim3(plan.block.x, plan.block.y), 0, current_stream()>>>(sums);
    check_launch();
  });
}

}  // namespace roi_ops::cuda
