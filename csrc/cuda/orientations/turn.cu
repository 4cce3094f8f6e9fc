// Turning orientation channels on CUDA. A block takes consecutive elements of one box.
#include "cuda/common/runtime.h"
#include "cuda/common/warp.cuh"
#include "cuda/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = select::kTurnThreads;
constexpr int kAtOnce = select::kTurnedPerThread;

// Calls visit(index, value) for a thread's elements of the block of a box that starts at element `first`.
template <class S, class T, class Visit>
__device__ __forceinline__ void for_each_turned(const TurnCall& call, const Turn<T>& turn, int64_t row, int64_t first,
                                                const Visit& visit) {
  const int64_t own = first + threadIdx.x;
  const auto left = static_cast<int>(lesser<int64_t>(call.box_elements - own, kThreads * kAtOnce));
  const int64_t start = row * call.box_elements + own;
  const S* input = static_cast<const S*>(call.input) + start;
  const int64_t advance = kThreads % turn.period;
  int64_t place = own % turn.period;
  Pack<S, 1> sources[kAtOnce][2];
#pragma unroll
  for (int k = 0; k < kAtOnce; ++k) {
    if (k * kThreads < left) {
      sources[k][0] = load_pack<1>(input + k * kThreads + turn.distance(0, place));
      sources[k][1] = load_pack<1>(input + k * kThreads + turn.distance(1, place));
    }
    place += place + advance < turn.period ? advance : advance - turn.period;
  }
#pragma unroll
  for (int k = 0; k < kAtOnce; ++k) {
    if (k * kThreads < left) {
      visit(start + int64_t{k} * kThreads, turn.weights[0] * sources[k][0][0] + turn.weights[1] * sources[k][1][0]);
    }
  }
}

template <class T>
__device__ Turn<T> turn_of_block(const TurnCall& call, int row) {
  __shared__ Turn<T> turn;
  if (threadIdx.x == 0) {
    turn = turn_of_box<T>(call, row);
  }
  __syncthreads();
  return turn;
}

template <class S, class T = Compute<S>>
__global__ __launch_bounds__(kThreads) void turn_boxes(const __grid_constant__ TurnCall call, unsigned blocks_per_box) {
  const auto row = static_cast<int>(blockIdx.x / blocks_per_box);
  const int64_t first = int64_t{blockIdx.x % blocks_per_box} * kThreads * kAtOnce;
  for_each_turned<S>(call, turn_of_block<T>(call, row), row, first,
                     [&](int64_t index, T value) { static_cast<S*>(call.result)[index] = static_cast<S>(value); });
}

template <class S, class T = Compute<S>>
__global__ __launch_bounds__(kThreads) void find_angle_gradients(const __grid_constant__ TurnCall call) {
  __shared__ double of_warps[kThreads / kWarp];
  const auto row = static_cast<int>(blockIdx.x);
  const Turn<T> turn = turn_of_block<T>(call, row);
  double sum = 0;
  for (int64_t first = 0; first < call.box_elements; first += int64_t{kThreads} * kAtOnce) {
    T of_block = 0;
    for_each_turned<S>(call, turn, row, first, [&](int64_t index, T value) {
      of_block = fma(value, load_pack<1>(static_cast<const S*>(call.factor) + index)[0], of_block);
    });
    sum += of_block;
  }
  sum_across_lanes<1, kWarp>(&sum);
  if (lane_id() == 0) {
    of_warps[threadIdx.x / kWarp] = sum;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) {
      sum += of_warps[warp];
    }
    store_angle_gradient<T>(call, row, sum);
  }
}

}  // namespace

void turn_channels(const TurnCall& call, const select::TurnPlan& plan, c10::ScalarType dtype) {
  const unsigned blocks = grid_of(plan.blocks_per_box * call.boxes.count);
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if (call.pass == TurnPass::Gradient) {
      find_angle_gradients<S><<<blocks, kThreads, 0, current_stream()>>>(call);
    } else {
      turn_boxes<S><<<blocks, kThreads, 0, current_stream()>>>(call, static_cast<unsigned>(plan.blocks_per_box));
    }
  });
  check_launch();
}

}  // namespace roi_ops::cuda
