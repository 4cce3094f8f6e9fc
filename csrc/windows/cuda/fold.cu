// Fold on CUDA, as a gather: a thread owns a pixel and adds up the windows on it in a fixed order, with no atomics.
// All planes have the same geometry, so it works out its offsets once and uses them on several planes.
#include "core/cuda/runtime.h"
#include "windows/cuda/indexing.cuh"
#include "windows/geometry/totals.h"
#include "windows/geometry/types.h"
#include "windows/plan/plan.h"

namespace roi_ops::cuda {
namespace {

// Between the weights of neighbouring taps, and of those through which neighbouring windows read a pixel.
template <class Index>
struct WeightSteps {
  Index taps[kWindowAxes];
  Index covers[kWindowAxes];

  explicit WeightSteps(const Windows<int64_t>& call) {
    for (int a = 0; a < kWindowAxes; ++a) {
      taps[a] = static_cast<Index>(weight_stride(call, a));
      covers[a] = static_cast<Index>(lesser(call.axes[a].tap_step, call.axes[a].kernel)) * taps[a];
    }
  }
};

// A thread adds up several planes at a time, to keep loads in flight. With a weight, the compiler would take too many
// registers unless it is asked to fit four blocks on a multiprocessor; 0 leaves that to it.
template <class S, class Index, int FirstAxis, bool InFloat64, bool Weighted,
          int Planes = select::planes_at_once(InFloat64, Weighted),
          int Blocks = Weighted && sizeof(Index) == 4 && sizeof(S) <= 4 ? 4 : 0>
__global__ __launch_bounds__(kWindowThreads,
                             Blocks) void sum_windows(const __grid_constant__ Windows<Index> call,
                                                      const __grid_constant__ FoldIndexing<Index> indexing,
                                                      const __grid_constant__ WeightSteps<Index> weight_steps) {
  using Sum = std::conditional_t<InFloat64, double, WindowSum<S>>;
  constexpr int kTapsAtOnce = Weighted ? 4 : 3;
  const Index element = static_cast<Index>(piece_of_block(indexing.grid)) * kWindowThreads + threadIdx.x;
  const auto [first_plane, planes] = planes_of_block(indexing.grid, call.planes);
  if (element >= call.image_plane) {
    return;
  }
  Index number = element;
  Index first = call.depth == 1 ? 0 : indexing.depth.take(number);
  Index first_weight = 0;
  Index counts[kWindowAxes] = {1, 1, 1};
#pragma unroll
  for (int a = kWindowAxes - 1; a >= FirstAxis; --a) {
    const Index pixel = a == FirstAxis ? number : indexing.sizes[a].take(number);
    const Cover<Index> cover = call.axes[a].cover(pixel);
    first += call.axes[a].offset(cover.window, cover.tap);
    counts[a] = cover.count;
    first_weight += cover.tap * weight_steps.taps[a];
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
    Sum total = 0;  // of the weights
#pragma unroll 1
    for (Index z = 0; z < counts[0]; ++z) {
#pragma unroll 1
      for (Index y = 0; y < counts[1]; ++y) {
#pragma unroll 1
        for (Index x = 0; x < counts[2]; x += kTapsAtOnce) {
          S values[kTapsAtOnce][Planes] = {};
#pragma unroll
          for (int k = 0; k < kTapsAtOnce * Planes; ++k) {
            if ((k < Planes || x + k / Planes < counts[2]) &&
                (!Weighted || k % Planes == 0 || done + k % Planes < planes)) {
              const Index offset = z * steps[0] + y * steps[1] + (x + k / Planes) * steps[2];
              values[k / Planes][k % Planes] = load_pack<1>(windows[k % Planes] + offset).values[0];
            }
          }
          if constexpr (Weighted) {
            const Index* covers = weight_steps.covers;
            Compute<S> weights[kTapsAtOnce] = {};
#pragma unroll
            for (int k = 0; k < kTapsAtOnce; ++k) {
              if (k == 0 || x + k < counts[2]) {
                const Index tap = first_weight + z * covers[0] + y * covers[1] + (x + k) * covers[2];
                weights[k] = __ldg(static_cast<const Compute<S>*>(call.weight) + tap);
              }
            }
#pragma unroll
            for (int k = 0; k < kTapsAtOnce; ++k) {
              const Sum weight = weights[k];
              total += weight;
#pragma unroll
              for (int p = 0; p < Planes; ++p) {  // a weight of 0 hides a NaN
                sums[p] = fma(weight, static_cast<Sum>(weight == 0 ? 0 : widened(values[k][p])), sums[p]);
              }
            }
          } else {
#pragma unroll
            for (int k = 0; k < kTapsAtOnce * Planes; ++k) {
              sums[k % Planes] = added(sums[k % Planes], values[k / Planes][k % Planes]);
            }
          }
        }
      }
    }
    S* image = static_cast<S*>(call.image) + (first_plane + done) * call.image_plane + element;
#pragma unroll
    for (int p = 0; p < Planes; ++p, image += call.image_plane) {
      if constexpr (Weighted) {
        if (call.mean) {
          sums[p] = share_of(sums[p], total);
        }
      } else if constexpr (kIsFloat<S>) {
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

template <class S, int FirstAxis, bool InFloat64, class Index>
void launch(const Windows<int64_t>& call, const Windows<Index>& indexed, const PlaneGrid& grid) {
  const auto kernel = call.weight != nullptr ? sum_windows<S, Index, FirstAxis, InFloat64, kIsFloat<S>>
                                             : sum_windows<S, Index, FirstAxis, InFloat64, false>;
  launch_kernel(kernel, grid.blocks, kWindowThreads, 0, indexed, FoldIndexing<Index>(indexed, grid),
                WeightSteps<Index>(call));
}

}  // namespace

void fold(const Windows<int64_t>& call, const select::CudaWindowsPlan& plan, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if (plan.in_float64) {
      return launch<S, 0, std::is_same_v<WindowSum<S>, float>>(call, call, plan.grid);
    }
    with_indexing(call, plan, [&](const auto& indexed, auto first_axis) {
      launch<S, first_axis, false>(call, indexed, plan.grid);
    });
  });
}

}  // namespace roi_ops::cuda
