// The table of total weights that the gradient of a mean divides by, and that division where it comes first.
#include "core/cuda/dependent_launch.cuh"
#include "core/cuda/engines.h"
#include "windows/cuda/fold.cuh"
#include "windows/geometry/totals.h"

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

// For two axes, and offsets in a plane that fit in 32 bits.
template <class S, class T = Compute<S>>
__global__ __launch_bounds__(kWindowThreads) void divide_image(const __grid_constant__ Windows<int64_t> call,
                                                               const __grid_constant__ WindowTotals table,
                                                               const T* totals, void* result) {
  trigger_dependent_launch();
  const unsigned element = blockIdx.x * kWindowThreads + threadIdx.x;
  if (element >= call.image_plane) {
    return;
  }
  const S* image = static_cast<const S*>(call.image) + element;
  prefetch<Cache::L2>(image);
  const unsigned pixel = element / static_cast<unsigned>(call.depth);
  const auto width = static_cast<unsigned>(call.axes[2].size);
  const TotalsRun y = table.run(call, 1, pixel / width);
  const TotalsRun x = table.run(call, 2, pixel % width);
  wait_for_previous_kernel();
  const T total = y.pixels > 0 && x.pixels > 0 ? load_pack<1, Cache::L2>(totals + y.offset + x.offset)[0] : 0;
  for (int64_t first = 0; first < call.planes * call.image_plane; first += call.image_plane) {
    const T share = share_of(load_pack<1>(image + first)[0], total);
    if (call.weight != nullptr) {
      static_cast<T*>(result)[first + element] = share;
    } else {
      static_cast<S*>(result)[first + element] = static_cast<S>(share);
    }
  }
}

template <class T>
void fill_table(const Windows<int64_t>& table, const select::CudaNormalizePlan& plan, T* totals) {
  const auto launch = [&](const auto& indexed) {
    sum_weights<<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(indexed, FoldIndexing(indexed, plan.grid),
                                                                           totals);
    check_launch();
  };
  plan.indexing == select::WindowIndexing::Int64 ? launch(table) : launch(plan.narrow);
}

}  // namespace

void normalize(const Windows<int64_t>& call, const select::CudaNormalizePlan& plan, c10::ScalarType dtype,
               void* result) {
  with_float_type(dtype, [&](auto stored) {
    using T = Compute<decltype(stored)>;
    if (!call.mean) {
      return fill_table(call, plan, static_cast<T*>(result));
    }
    const WindowTotals table(call);
    const c10::DataPtr memory = allocate(table.table.image_plane * sizeof(T));
    auto* totals = static_cast<T*>(memory.get());
    fill_table(table.table, plan, totals);
    launch_dependent<divide_image<decltype(stored)>>(true, grid_of(ceil_div<int64_t>(call.image_plane, kWindowThreads)),
                                                     kWindowThreads, call, table, totals, result);
  });
}

}  // namespace roi_ops::cuda
