// Fold on CUDA where the padding repeats pixels. As in fold.cu a thread owns a pixel, and it also gathers the taps that
// read its copies in the padding.
#include "core/cuda/runtime.h"
#include "windows/cuda/fold.cuh"
#include "windows/geometry/padding.h"

namespace roi_ops::cuda {
namespace {

// Most warps hold a pixel near the end of a row. So that the others need not wait for it, its longest run in the
// padding is loaded together with its direct taps, and the others in pairs.
// Left alone, the compiler would take twice the registers of the plain kernel, for paths that few threads follow.
template <class S, class Index, int FirstAxis, bool InFloat64,
          int Planes = select::planes_at_once(InFloat64, /*has_options=*/true)>
__global__ __launch_bounds__(kWindowThreads, sizeof(Index) == 8 ? 3 : 4) void sum_padded_windows(
    const __grid_constant__ Windows<Index> call, const __grid_constant__ FoldIndexing<Index> indexing,
    const __grid_constant__ WindowPadding<Index> padding) {
  constexpr int kTapsAtOnce = sizeof(S) < 8 ? 4 : 2;
  const Index element = static_cast<Index>(piece_of_block(indexing.grid)) * kWindowThreads + threadIdx.x;
  const PlaneGroup group = planes_of_block(indexing.grid, call.planes);
  if (element >= call.image_plane) {
    return;
  }
  Index number = element;
  const Index part = call.depth == 1 ? 0 : indexing.depth.take(number);
  Index pixels[kWindowAxes] = {};
  TermRun<Index> direct[kWindowAxes] = {};
  RunNumbers<Index> runs[kWindowAxes] = {};
#pragma unroll
  for (int a = kWindowAxes - 1; a >= FirstAxis; --a) {
    pixels[a] = a == FirstAxis ? number : indexing.sizes[a].take(number);
    direct[a] = terms_of(call.axes[a], call.axes[a].cover(pixels[a]));
    runs[a] = padding.axes[a].runs(call.axes[a], pixels[a]);
  }
  TermRun<Index> copy = {};
  if (runs[2].begin < runs[2].end) {
    copy = padding.axes[2].run(call.axes[2], pixels[2], pixels[2] == 0 ? runs[2].begin++ : --runs[2].end);
  }

#pragma unroll 1
  for (int done = 0; done < group.count; done += Planes) {
    const S* windows[Planes];
#pragma unroll
    for (int p = 0; p < Planes; ++p) {  // the last plane stands in for those beyond
      windows[p] = opaque_pointer(static_cast<const S*>(call.windows) +
                                  (group.first + lesser(done + p, group.count - 1)) * call.windows_plane + part);
    }
    FoldSum<S, InFloat64> sums[Planes] = {};
    const auto add_runs = [&](Index line, const TermRun<Index>& first, const TermRun<Index>& second) {
      const Index count = first.count + second.count;
#pragma unroll 1
      for (Index x = 0; x < count; x += kTapsAtOnce) {
        S values[kTapsAtOnce][Planes] = {};
#pragma unroll
        for (int k = 0; k < kTapsAtOnce; ++k) {
          const Index term = x + k;
          const Index offset = line + (term < first.count ? first.at(term) : second.at(term - first.count));
#pragma unroll
          for (int p = 0; p < Planes; ++p) {
            if ((k == 0 || term < count) && (p == 0 || done + p < group.count)) {
              values[k][p] = load_pack<1>(windows[p] + offset).values[0];
            }
          }
        }
#pragma unroll
        for (int k = 0; k < kTapsAtOnce * Planes; ++k) {
          sums[k % Planes] = added(sums[k % Planes], values[k / Planes][k % Planes]);
        }
      }
    };
    const auto add_slab = [&](Index slab) {
      for_each_term(call.axes[1], padding.axes[1], pixels[1], direct[1], runs[1], [&](Index row) {
        add_runs(slab + row, direct[2], copy);
#pragma unroll 1
        for (Index run = runs[2].begin; ROI_OPS_RARELY(run < runs[2].end); run += 2) {
          // Only a replicated end has a third run.
          add_runs(slab + row, padding.axes[2].run(call.axes[2], pixels[2], run),
                   run + 1 < runs[2].end ? terms_of(call.axes[2], padding.axes[2].overhang(call.axes[2], run + 1))
                                         : TermRun<Index>{});
        }
      });
    };
    if constexpr (FirstAxis == 0) {
      for_each_term(call.axes[0], padding.axes[0], pixels[0], direct[0], runs[0], add_slab);
    } else {
      add_slab(0);
    }
    S* image = static_cast<S*>(call.image) + (group.first + done) * call.image_plane + element;
#pragma unroll
    for (int p = 0; p < Planes; ++p, image += call.image_plane) {
      if (done + p < group.count) {
        *image = static_cast<S>(static_cast<WindowSum<S>>(sums[p]));
      }
    }
  }
}

}  // namespace

void fold_with_padding(const Windows<int64_t>& call, const select::CudaWindowsPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    with_fold_variant<S>(call, plan, [&](const auto& indexed, auto first_axis, auto in_float64) {
      using Index = decltype(indexed.depth);
      sum_padded_windows<S, Index, first_axis, in_float64><<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(
          indexed, FoldIndexing<Index>(indexed, plan.grid), WindowPadding<Index>(call));
      check_launch();
    });
  });
}

}  // namespace roi_ops::cuda
