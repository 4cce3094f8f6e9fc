// The table of total weights that the gradient of a mean divides by.
#include "cuda/common/runtime.h"
#include "cuda/engines.h"
#include "cuda/windows/fold.cuh"

namespace roi_ops::cuda {
namespace {

template <class T, class Index>
__global__ __launch_bounds__(kWindowThreads) void sum_weights(const __grid_constant__ Windows<Index> table,
                                                              const __grid_constant__ FoldIndexing<Index> indexing,
                                                              T* totals) {
  const Index element = static_cast<Index>(blockIdx.x) * kWindowThreads + threadIdx.x;
  if (element >= table.image_plane) {
    return;
  }
  Index number = element;
  indexing.depth.take(number);
  Index first = 0;
  Index counts[kWindowAxes];
#pragma unroll
  for (int a = kWindowAxes - 1; a >= 0; --a) {
    const Cover<Index> cover = table.axes[a].cover(indexing.sizes[a].take(number));
    first += table.axes[a].offset(cover.window, cover.tap);
    counts[a] = cover.count;
  }
  if (table.windows == nullptr) {
    totals[element] = static_cast<T>(counts[0] * counts[1] * counts[2]);
    return;
  }
  double total = 0;
  for (Index z = 0; z < counts[0]; ++z) {
    for (Index y = 0; y < counts[1]; ++y) {
      const T* row = static_cast<const T*>(table.windows) +
                     (first + z * table.axes[0].cover_step() + y * table.axes[1].cover_step());
#pragma unroll 4
      for (Index x = 0; x < counts[2]; ++x) {
        total += __ldg(row + x * table.axes[2].cover_step());
      }
    }
  }
  totals[element] = static_cast<T>(total);
}

template <class T, class Index>
void launch(const Windows<Index>& table, const PlaneGrid& grid, T* totals) {
  sum_weights<<<grid.blocks, kWindowThreads, 0, current_stream()>>>(table, FoldIndexing<Index>(table, grid), totals);
  check_launch();
}

}  // namespace

void normalize(const Windows<int64_t>& call, const select::CudaNormalizePlan& plan, c10::ScalarType dtype,
               void* result) {
  with_float_type(dtype, [&](auto stored) {
    auto* totals = static_cast<Compute<decltype(stored)>*>(result);
    plan.indexing == select::WindowIndexing::Int64 ? launch(call, plan.grid, totals)
                                                   : launch(plan.narrow, plan.grid, totals);
  });
}

}  // namespace roi_ops::cuda
