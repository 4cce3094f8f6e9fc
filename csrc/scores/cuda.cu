// RoIScorePool on CUDA. A thread, some lanes or a block compute one partial sum over all inputs, in a fixed order.
#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "scores/plan.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kDepth = 4;  // packs that a thread has in flight

// Each few terms are added in float32, and those sums in float64, so that a long row does not drift. A thread takes the
// same elements whether or not the row is aligned, so the result does not depend on addresses.
template <int Threads, class S, class T = Compute<S>>
__device__ __forceinline__ double sum_row(const S* row, int64_t length, int64_t step, int thread) {
  constexpr int kPack = 16 / sizeof(S);
  constexpr int kRound = kDepth * Threads * kPack;
  const bool aligned = step == 1 && reinterpret_cast<uintptr_t>(row) % 16 == 0 && length % kPack == 0;
  double total = 0;
  for (int64_t first = int64_t{thread} * kPack; first < length; first += kRound) {
    const auto left = static_cast<int>(lesser<int64_t>(length - first, kRound));
    Pack<S, kPack> packs[kDepth] = {};
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      const int at = d * Threads * kPack;
      if (aligned && at < left) {
        packs[d] = load_pack<kPack>(row + first + at);
      }
    }
    if (!aligned) {
#pragma unroll
      for (int k = 0; k < kDepth * kPack; ++k) {
        const int at = k / kPack * Threads * kPack + k % kPack;
        packs[k / kPack].values[k % kPack] = at < left ? row[(first + at) * step] : S{};
      }
    }
    T batch = 0;
#pragma unroll
    for (int k = 0; k < kDepth * kPack; ++k) {
      batch += widened(packs[k / kPack].values[k % kPack]);
    }
    total += batch;
  }
  return total;
}

template <class S, int Threads, class T = Compute<S>>
__global__ __launch_bounds__(kThreads) void sum_pieces(const __grid_constant__ ScoreSums sums) {
  // Threads past the end repeat the last sum, since whole warps shuffle.
  const int64_t wanted = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / Threads;
  const int64_t piece = lesser(wanted, sums.images * sums.classes * sums.parts - 1);
  const int thread = threadIdx.x % Threads;
  const int64_t sum = piece / sums.parts;
  double own = 0;
  for (int index = 0; index < sums.input_count; ++index) {
    const ScoreInput& input = sums.inputs[index];
    const ScoreShare share = score_share(sums, input, sum / sums.classes, sum % sums.classes, piece % sums.parts);
    const S* first = static_cast<const S*>(input.data) + share.offset;
    if (share.length < Threads && share.rows > 1) {  // a thread takes whole short rows
      for (int64_t row = thread; row < share.rows; row += Threads) {
        T of_row = 0;
        for (int k = 0; k < share.length; ++k) {
          of_row += widened(first[row * share.row_stride + k * input.step]);
        }
        own += of_row;
      }
    } else {
      for (int64_t row = 0; row < share.rows; ++row) {
        own += sum_row<Threads>(first + row * share.row_stride, share.length, input.step, thread);
      }
    }
  }
  auto total = static_cast<T>(own);
  sum_across_lanes<1, lesser(Threads, kWarp)>(&total);
  if constexpr (Threads > kWarp) {
    __shared__ T of_warp[Threads / kWarp];
    if (lane_id() == 0) {
      of_warp[thread / kWarp] = total;
    }
    __syncthreads();
    for (int warp = 1; warp < Threads / kWarp; ++warp) {
      total += of_warp[warp];
    }
  }
  if (thread == 0 && piece == wanted) {
    store_piece<S>(sums, piece, total);
  }
}

constexpr int kClassDepth = 8;  // loads that a thread has in flight

// Each few terms are added in float32, and those sums in float64, so that a long line does not drift.
template <class S>
__device__ __forceinline__ double sum_line(const S* line, int64_t length, int64_t step) {
  double total = 0;
  for (int64_t first = threadIdx.y; first < length; first += int64_t{kClassDepth} * blockDim.y) {
    const auto left = static_cast<unsigned>(lesser<int64_t>(length - first, int64_t{kClassDepth} * blockDim.y));
    const S* term = line + first * step;
    S terms[kClassDepth] = {};
#pragma unroll
    for (unsigned k = 0; k < kClassDepth; ++k, term += step * blockDim.y) {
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

// For classes that lie together. Neighbouring threads take neighbouring classes, so their loads coalesce, and the rows
// of a block share out the terms.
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

template <class S, int Threads>
void launch(const ScoreSums& sums) {
  const unsigned grid = grid_of(ceil_div<int64_t>(sums.images * sums.classes * sums.parts, kThreads / Threads));
  launch_kernel(sum_pieces<S, Threads>, grid, kThreads, 0, sums);
}

}  // namespace

void sum_scores(const ScoreSums& sums, const select::CudaScoresPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    switch (plan.threads) {
      case select::ScoreThreads::Thread:
        return launch<S, 1>(sums);
      case select::ScoreThreads::QuarterWarp:
        return launch<S, kWarp / 4>(sums);
      case select::ScoreThreads::Warp:
        return launch<S, kWarp>(sums);
      case select::ScoreThreads::Classes:
        return launch_kernel(sum_classes<S>,
                             grid_of(ceil_div<int64_t>(sums.images * sums.classes * sums.parts, plan.block.x)),
                             dim3(plan.block.x, plan.block.y), 0, sums);
      default:
        return launch<S, kThreads>(sums);
    }
  });
}

}  // namespace roi_ops::cuda
