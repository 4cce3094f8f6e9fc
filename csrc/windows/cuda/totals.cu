// The table of total weights that the gradient of a mean divides by.
#include "core/cuda/dependent_launch.cuh"
#include "windows/cuda/indexing.cuh"
#include "windows/plan/plan.h"

namespace roi_ops::cuda {
namespace {

template <class T, class Index>
__global__ __launch_bounds__(kWindowThreads) void sum_weights(const __grid_constant__ Windows<Index> table,
                                                              const __grid_constant__ FoldIndexing<Index> indexing,
                                                              T* totals) {
  trigger_dependent_launch();
  const Index element = static_cast<Index>(blockIdx.x) * kWindowThreads + threadIdx.x;
  // A thread's loads follow one another, and each would wait for memory.
  if (const int64_t weight = int64_t{element} * (32 / int{sizeof(T)});
      table.windows != nullptr && weight < table.windows_plane) {
    prefetch<Cache::L2>(static_cast<const T*>(table.windows) + weight);
  }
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

}  // namespace

void normalize(const Windows<int64_t>& table, const select::CudaWindowsPlan& plan, c10::ScalarType dtype,
               void* totals) {
  with_indexing(table, plan, [&](const auto& indexed, auto /*first_axis*/) {
    with_float_type(dtype, [&](auto stored) {
      using T = Compute<decltype(stored)>;
      launch_kernel(sum_weights<T, decltype(indexed.depth)>, plan.grid.blocks, kWindowThreads, 0, indexed,
                    FoldIndexing(indexed, plan.grid), static_cast<T*>(totals));
    });
  });
}

}  // namespace roi_ops::cuda
