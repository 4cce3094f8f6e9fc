// Decoding keypoints on CUDA. A block takes a heatmap, and a thread goes down a column of the box. It keeps the four
// rows of the heatmap around its pixel in registers, already interpolated across.
#include <cub/block/block_reduce.cuh>

#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "keypoints/plan.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 256;  // and the rows whose taps are in shared memory at once

template <class S, class T = Compute<S>>
__device__ Peak<T> peak_of_column(const S* heatmap, const Strided& strides, const KeypointBox<T>& box, int column,
                                  Range rows, const CubicTaps<T>* of_rows) {
  const CubicTaps<T> across = box.x.taps(column);
  T window[kCubicTaps] = {};
  int first = of_rows[0].first - kCubicTaps;  // the row of the heatmap in window[0]
  T best = T(-INFINITY);
  int best_row = 0;
  for (int k = 0; k < rows.size(); ++k) {
    const CubicTaps<T> down = of_rows[k];
#pragma unroll 1
    for (first = greater(first, down.first - kCubicTaps); first < down.first; ++first) {
      const S* row = heatmap + clamped(first + kCubicTaps, 0, box.y.cells - 1) * strides.row;
#pragma unroll
      for (int tap = 1; tap < kCubicTaps; ++tap) {
        window[tap - 1] = window[tap];
      }
      window[kCubicTaps - 1] =
          across.blend([&](int tap) { return load_pack<1>(row + across.cell(tap, box.x.cells) * strides.column)[0]; });
    }
    const T value = down.blend([&](int tap) { return window[tap]; });
    if (exceeds(value, best)) {
      best = value;
      best_row = k;
    }
  }
  return {best, (rows.begin + best_row) * box.x.pixels + column};
}

template <class S, class T = Compute<S>>
__global__ __launch_bounds__(kThreads) void find_peaks(const __grid_constant__ KeypointCall call) {
  using Reduction = cub::BlockReduce<Peak<T>, kThreads>;
  __shared__ typename Reduction::TempStorage scratch;
  __shared__ CubicTaps<T> of_rows[kThreads];
  const auto thread = static_cast<int>(threadIdx.x);
  const KeypointBox<T> box(call, blockIdx.x / call.per_box);
  const S* heatmap = call.heatmaps.at<const S>(blockIdx.x / call.per_box, blockIdx.x % call.per_box, 0, 0);
  Peak<T> peak;
  for (int top = 0; top < box.y.pixels; top += kThreads) {
    of_rows[thread] = box.y.taps(top + thread);
    __syncthreads();
    const Range rows = {top, lesser(top + kThreads, box.y.pixels)};
    for (int column = thread; column < box.x.pixels; column += kThreads) {
      peak = peak.best_with(peak_of_column(heatmap, call.heatmaps, box, column, rows, of_rows));
    }
    __syncthreads();
  }
  peak = Reduction(scratch).Reduce(peak, [](Peak<T> a, Peak<T> b) { return a.best_with(b); });
  if (thread == 0) {
    box.write(call, blockIdx.x, peak);
  }
}

}  // namespace

void decode_keypoints(const KeypointCall& call, const select::PlainPlan& /*plan*/, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    launch_kernel(find_peaks<decltype(stored)>, grid_of(call.planes()), kThreads, 0, call);
  });
}

}  // namespace roi_ops::cuda
