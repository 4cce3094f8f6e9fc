// The pixels that the padding repeats, where they have many terms: a replicated corner gets the square of the padding.
// Several lanes add up each, beside a fold that drops the padding and leaves these pixels out.
#include "core/cuda/dependent_launch.cuh"
#include "windows/cuda/fold.cuh"

namespace roi_ops::cuda {
namespace {

// The element of a plane that has this number among those of the edges, or -1.
template <class Index>
__device__ Index edge_element(const Windows<Index>& call, const select::EdgePlan& edges, int64_t number) {
#pragma unroll 1
  for (int edge = 0; edge < 2 * kWindowAxes; number -= edges.elements[edge / 2][edge % 2], ++edge) {
    if (number < edges.elements[edge / 2][edge % 2]) {
      const WindowAxis<Index>& axis = call.axes[edge / 2];
      const PixelRun<int64_t> pixels = edges.pixels[edge / 2][edge % 2];
      const Index slab = static_cast<Index>(pixels.count) * axis.pixel_stride;
      const auto own = static_cast<Index>(number);
      return (own / slab * axis.size + static_cast<Index>(pixels.first)) * axis.pixel_stride + own % slab;
    }
  }
  return -1;
}

// A lane takes every `lanes`-th term of `shared`, with all of `whole`.
template <class S, class Index>
__device__ double sum_of_share(const S* windows, TermRun<Index> shared, TermRun<Index> whole, int lanes) {
  constexpr int kAtOnce = 8;
  double sum = 0;
  Index outer = lane_id() & (lanes - 1);
  Index inner = 0;
#pragma unroll 1
  while (whole.count > 0 && outer < shared.count) {
    S values[kAtOnce] = {};
#pragma unroll
    for (S& value : values) {
      if (outer < shared.count) {
        value = load_pack<1>(windows + (shared.at(outer) + whole.at(inner))).values[0];
        if (++inner == whole.count) {
          inner = 0;
          outer += lanes;
        }
      }
    }
    Compute<S> of_batch = 0;
#pragma unroll
    for (const S value : values) {
      of_batch += widened(value);
    }
    sum += of_batch;
  }
  return sum;
}

// Where edges meet, several groups of lanes write the same bits.
template <class S, class Index>
__global__ __launch_bounds__(kWindowThreads) void sum_edges(const __grid_constant__ Windows<Index> call,
                                                            const __grid_constant__ WindowPadding<Index> padding,
                                                            const __grid_constant__ select::EdgePlan edges) {
  trigger_dependent_launch();
  const int64_t thread = int64_t{piece_of_block(edges.grid)} * kWindowThreads + threadIdx.x;
  const Index element = edge_element(call, edges, thread >> (__ffs(edges.lanes) - 1));
  const int64_t plane = planes_of_block(edges.grid, call.planes).first;
  double sum = 0;
  if (element >= 0) {
    Index pixels[kWindowAxes];
    TermRun<Index> direct[kWindowAxes];
    RunNumbers<Index> runs[kWindowAxes];
#pragma unroll
    for (int a = 0; a < kWindowAxes; ++a) {
      const WindowAxis<Index>& axis = call.axes[a];
      pixels[a] = axis.size == 1 ? 0 : element / axis.pixel_stride % axis.size;
      direct[a] = terms_of(axis, axis.cover(pixels[a]));
      runs[a] = padding.axes[a].runs(axis, pixels[a]);
    }
    const S* windows = static_cast<const S*>(call.windows) + plane * call.windows_plane + element % call.depth;
    for_each_term(call.axes[0], padding.axes[0], pixels[0], direct[0], runs[0], [&](Index z) {
      for_each_run(call.axes[1], padding.axes[1], pixels[1], direct[1], runs[1], [&](TermRun<Index> y) {
        for_each_run(call.axes[2], padding.axes[2], pixels[2], direct[2], runs[2], [&](TermRun<Index> x) {
          sum += sum_of_share(windows + z, y.count > x.count ? y : x, y.count > x.count ? x : y, edges.lanes);
        });
      });
    });
  }
  for (int distance = edges.lanes / 2; distance > 0; distance /= 2) {
    sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
  if (element >= 0 && (lane_id() & (edges.lanes - 1)) == 0) {
    static_cast<S*>(call.image)[plane * call.image_plane + element] = static_cast<S>(static_cast<Compute<S>>(sum));
  }
}

template <class S, class Index>
void launch(const Windows<Index>& indexed, const Windows<int64_t>& call, const select::EdgePlan& edges) {
  sum_edges<S><<<edges.grid.blocks, kWindowThreads, 0, current_stream()>>>(indexed, WindowPadding<Index>(call), edges);
  check_launch();
}

}  // namespace

void fold_edges(const Windows<int64_t>& call, const select::CudaFoldPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    plan.indexing == select::WindowIndexing::Int64 ? launch<S>(call, call, plan.edges)
                                                   : launch<S>(plan.narrow, call, plan.edges);
  });
}

}  // namespace roi_ops::cuda
