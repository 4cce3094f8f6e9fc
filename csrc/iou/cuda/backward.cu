// The gradient of box IoU on CUDA. A thread keeps one box and its float64 sums, and the other boxes pass through shared
// memory. The order of every sum follows from the shapes.
#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "iou/plan.h"

namespace roi_ops::cuda {
namespace {

using select::kIouThreads;

// `partial` is [elements of the result, shares], or null if there is one share.
template <class Box, class Result, class T = typename Box::Value>
__global__ __launch_bounds__(kIouThreads) void sum_iou_slopes(const __grid_constant__ IouGradientCall call,
                                                              const __grid_constant__ IouSide side,
                                                              select::IouSumPlan plan, double* partial) {
  constexpr int kColumns = kBoxColumns<Box>;
  __shared__ Box others[kIouThreads];
  __shared__ double of_threads[kColumns][kIouThreads];
  const auto thread = static_cast<int>(threadIdx.x);
  const auto share = static_cast<int>(blockIdx.x % plan.shares);
  const int64_t image = blockIdx.x / plan.shares / plan.tiles;
  const int top = static_cast<int>(blockIdx.x / plan.shares % plan.tiles) * plan.tile;
  const int row = top + (thread & (plan.tile - 1));
  const Box own = row < side.own.count ? load_box<Box>(side.own, call.forward.format, image, row) : empty_box<Box>();
  const Result* gradient =
      static_cast<const Result*>(call.gradient) + (image * call.image_stride + row * side.own_stride);
  const int shift = __ffs(plan.tile) - 1;
  const int end = lesser((share + 1) * plan.share, side.others.count);
  double sums[kColumns] = {};
  for (int first = share * plan.share; first < end; first += kIouThreads) {
    if (first + thread < end) {
      others[thread] = load_box<Box>(side.others, call.forward.format, image, first + thread);
    }
    __syncthreads();
#pragma unroll 1
    for (int k = thread >> shift; k < lesser(kIouThreads, end - first); k += kIouThreads >> shift) {
      const Box other = others[k];
      if (const T shared = shared_area(own, other); shared > 0) {
        const T incoming = gradient[(first + k) * side.other_stride];
        const BoxSlopes<T> slopes = iou_slopes(call.forward, side.is_first, own, other, shared, incoming);
#pragma unroll
        for (int column = 0; column < kColumns; ++column) {
          sums[column] += slopes.values[column];
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int column = 0; column < kColumns; ++column) {
    of_threads[column][thread] = sums[column];
  }
  __syncthreads();
  for (int k = thread; k < lesser(plan.tile, side.own.count - top) * kColumns; k += kIouThreads) {
    double sum = 0;
    for (int holder = k / kColumns; holder < kIouThreads; holder += plan.tile) {
      sum += of_threads[k % kColumns][holder];
    }
    const int64_t place = (image * side.own.count + top) * kColumns + k;
    if (partial != nullptr) {
      partial[place * plan.shares + share] = sum;
    } else {
      static_cast<T*>(side.result)[place] = static_cast<T>(sum);
    }
  }
}

// A block of one warp takes an element.
template <class T>
__global__ __launch_bounds__(kWarp) void add_shares(const double* partial, int shares, T* result) {
  double sum = 0;
  for (int share = lane_id(); share < shares; share += kWarp) {
    sum += partial[int64_t{blockIdx.x} * shares + share];
  }
  sum_across_lanes<1, kWarp>(&sum);
  if (lane_id() == 0) {
    result[blockIdx.x] = static_cast<T>(sum);
  }
}

template <class Box, class Result>
__global__ __launch_bounds__(kIouThreads) void aligned_iou_slopes(const __grid_constant__ IouGradientCall call) {
  if (const auto row = static_cast<int>(blockIdx.x * kIouThreads + threadIdx.x); row < call.forward.first.count) {
    write_aligned_gradient<Box, Result>(call, row);
  }
}

template <class Box, class Result, class T = typename Box::Value>
void sum_side(const IouGradientCall& call, const IouSide& side, const select::IouSumPlan& plan) {
  const int64_t images = call.forward.images;
  const int64_t elements = images * side.own.count * kBoxColumns<Box>;
  const Memory memory = plan.shares > 1 ? allocate(elements * plan.shares * int64_t{sizeof(double)}) : nullptr;
  auto* partial = static_cast<double*>(memory.get());
  launch_kernel(sum_iou_slopes<Box, Result>, grid_of(images * plan.tiles * plan.shares), kIouThreads, 0, call, side,
                plan, partial);
  if (plan.shares > 1) {
    launch_kernel(add_shares<T>, grid_of(elements), kWarp, 0, partial, plan.shares, static_cast<T*>(side.result));
  }
}

}  // namespace

void box_iou_gradient(const IouGradientCall& call, const select::IouGradientPlan& plan, c10::ScalarType dtype) {
  with_iou_types(dtype == c10::kDouble, call.forward, [&](auto box, auto result) {
    using Box = decltype(box);
    using Result = decltype(result);
    if (call.forward.aligned) {
      launch_kernel(aligned_iou_slopes<Box, Result>, ceil_div(call.forward.first.count, kIouThreads), kIouThreads, 0,
                    call);
      return;
    }
    for (int side = 0; side < 2; ++side) {
      if (call.sides[side].result != nullptr) {
        sum_side<Box, Result>(call, call.sides[side], plan.sides[side]);
      }
    }
  });
}

}  // namespace roi_ops::cuda
