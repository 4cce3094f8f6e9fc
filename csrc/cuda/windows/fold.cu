// Fold on CUDA, as a gather: a thread owns a pixel and adds up the windows on it in a fixed order, with no atomics.
// All planes have the same geometry, so it works out its offsets once and uses them on several planes.
#include "common/window_types.h"
#include "cuda/common/runtime.h"
#include "cuda/engines.h"
#include "cuda/windows/indexing.cuh"

namespace roi_ops::cuda {
namespace {

using select::FoldSums;

constexpr int kTapsAtOnce = 3;

template <class Index>
struct FoldIndexing {
  FastDivmod<Index> depth;
  FastDivmod<Index> sizes[kWindowAxes];
  PlaneGrid grid;
};

// A thread adds up several planes at a time, to keep loads in flight.
template <class S, class Sum, class Index, int FirstAxis, FoldSums Sums, int Planes = planes_at_once(Sums)>
__global__ __launch_bounds__(kWindowThreads) void sum_windows(const __grid_constant__ Windows<Index> call,
                                                              const __grid_constant__ FoldIndexing<Index> indexing) {
  const Index element = static_cast<Index>(piece_of_block(indexing.grid)) * kWindowThreads + threadIdx.x;
  const auto [first_plane, planes] = planes_of_block(indexing.grid, call.planes);
  if constexpr (Sums == FoldSums::Sparse) {
    prefetch_planes<S>(indexing.grid, call.windows, call.windows_plane, {first_plane, planes});
  }
  if (element >= call.image_plane) {
    return;
  }
  Index number = element;
  Index first = call.depth == 1 ? 0 : indexing.depth.take(number);
  Index counts[kWindowAxes] = {1, 1, 1};
#pragma unroll
  for (int a = kWindowAxes - 1; a >= FirstAxis; --a) {
    const Cover<Index> cover = call.axes[a].cover(a == FirstAxis ? number : indexing.sizes[a].take(number));
    first += call.axes[a].offset(cover.window, cover.tap);
    counts[a] = cover.count;
  }
  const Index steps[kWindowAxes] = {call.axes[0].cover_step(), call.axes[1].cover_step(), call.axes[2].cover_step()};

#pragma unroll 1
  for (int done = 0; done < planes; done += Planes) {
    const S* windows[Planes];
#pragma unroll
    for (int p = 0; p < Planes; ++p) {  // the last plane stands in for those beyond
      windows[p] = opaque_pointer(static_cast<const S*>(call.windows) +
                                  (first_plane + lesser(done + p, planes - 1)) * call.windows_plane + first);
    }
    Sum sums[Planes] = {};
#pragma unroll 1
    for (Index z = 0; z < counts[0]; ++z) {
#pragma unroll 1
      for (Index y = 0; y < counts[1]; ++y) {
#pragma unroll 1
        for (Index x = 0; x < counts[2]; x += kTapsAtOnce) {
          S values[kTapsAtOnce][Planes] = {};
#pragma unroll
          for (int k = 0; k < kTapsAtOnce * Planes; ++k) {
            if (k < Planes || x + k / Planes < counts[2]) {
              const Index offset = z * steps[0] + y * steps[1] + (x + k / Planes) * steps[2];
              values[k / Planes][k % Planes] = load_pack<1>(windows[k % Planes] + offset).values[0];
            }
          }
#pragma unroll
          for (int k = 0; k < kTapsAtOnce * Planes; ++k) {
            sums[k % Planes] = added(sums[k % Planes], values[k / Planes][k % Planes]);
          }
        }
      }
    }
    S* image = static_cast<S*>(call.image) + (first_plane + done) * call.image_plane + element;
#pragma unroll
    for (int p = 0; p < Planes; ++p, image += call.image_plane) {
      if constexpr (!std::is_integral_v<S>) {
        if (call.mean) {
          sums[p] /= static_cast<Sum>(greater<Index>(counts[0] * counts[1] * counts[2], 1));
        }
      }
      if (done + p < planes) {
        *image = static_cast<S>(static_cast<WindowSum<S>>(sums[p]));
      }
    }
  }
}

template <class S>
__global__ __launch_bounds__(kWindowThreads) void divide_pixels(const __grid_constant__ Windows<int64_t> call,
                                                                const PlaneGrid grid, S* result) {
  const int64_t element = int64_t{piece_of_block(grid)} * kWindowThreads + threadIdx.x;
  if (element >= call.image_plane) {
    return;
  }
  int64_t count = 1;
  for (const WindowAxis<int64_t>& axis : call.axes) {
    count *= axis.cover(element / axis.pixel_stride % axis.size).count;
  }
  const auto [first_plane, planes] = planes_of_block(grid, call.planes);
  for (int plane = 0; plane < planes; ++plane) {
    const int64_t offset = (first_plane + plane) * call.image_plane + element;
    result[offset] = static_cast<S>(widened(static_cast<const S*>(call.image)[offset]) /
                                    static_cast<Compute<S>>(greater<int64_t>(count, 1)));
  }
}

template <class S, class Index, int FirstAxis, FoldSums Sums, class Sum = WindowSum<S>>
void launch(const Windows<Index>& call, const PlaneGrid& grid) {
  FoldIndexing<Index> indexing = {FastDivmod<Index>(call.depth)};
  for (int a = 0; a < kWindowAxes; ++a) {
    indexing.sizes[a] = FastDivmod<Index>(call.axes[a].size);
  }
  indexing.grid = grid;
  sum_windows<S, Sum, Index, FirstAxis, Sums><<<grid.blocks, kWindowThreads, 0, current_stream()>>>(call, indexing);
  check_launch();
}

}  // namespace

void fold(const Windows<int64_t>& call, const select::CudaFoldPlan& plan, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if constexpr (std::is_same_v<WindowSum<S>, float>) {
      if (plan.variant == FoldSums::Float64) {
        return launch<S, int64_t, 0, FoldSums::Float64, double>(call, plan.grid);
      }
    }
    with_indexing(call, plan, [&](const auto& indexed, auto first_axis) {
      using Index = decltype(indexed.depth);
      if constexpr (sizeof(Index) == 4) {
        if (plan.variant == FoldSums::Sparse) {
          return launch<S, Index, first_axis, FoldSums::Sparse>(indexed, plan.grid);
        }
      }
      if constexpr (sizeof(Index) == 8 || first_axis == 1) {
        launch<S, Index, first_axis, FoldSums::Dense>(indexed, plan.grid);
      }
    });
  });
}

void normalize(const Windows<int64_t>& call, const select::CudaNormalizePlan& plan, c10::ScalarType dtype,
               void* result) {
  with_float_type(dtype, [&](auto stored) {
    divide_pixels<<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(call, plan.grid,
                                                                             static_cast<decltype(stored)*>(result));
    check_launch();
  });
}

}  // namespace roi_ops::cuda
