// The edges of an image under wide replicated padding. A corner gets the square of the padding in terms, too many for a
// thread. So after a fold that drops the padding, a warp adds up each pixel of an edge anew.
#include "cuda/common/runtime.h"
#include "cuda/windows/fold.cuh"
#include "geometry/windows/padding.h"

namespace roi_ops::cuda {
namespace {

// Where edges meet, several warps write the same bits.
template <class S, class Index>
__global__ __launch_bounds__(kWindowThreads) void sum_edges(const __grid_constant__ Windows<Index> call,
                                                            const __grid_constant__ WindowPadding<Index> padding,
                                                            const PlaneGrid grid) {
  int64_t number = (int64_t{piece_of_block(grid)} * kWindowThreads + threadIdx.x) / kWarp;
  Index element = -1;
#pragma unroll
  for (int edge = 0; edge < 2 * kWindowAxes; ++edge) {
    const WindowAxis<Index>& axis = call.axes[edge / 2];
    const Index elements = padding.edge_elements[edge];
    if (number >= 0 && number < elements) {
      const auto own = static_cast<Index>(number);
      const Index pixel = edge % 2 == 0 ? 0 : axis.size - 1;
      element = (own / axis.pixel_stride * axis.size + pixel) * axis.pixel_stride + own % axis.pixel_stride;
    }
    number -= elements;
  }
  if (element < 0) {
    return;
  }
  const auto along = [&](int a, const auto& body) {
    const WindowAxis<Index>& axis = call.axes[a];
    const Index pixel = element / axis.pixel_stride % axis.size;
    for_each_run(axis, padding.axes[a], pixel, terms_of(axis, axis.cover(pixel)), padding.axes[a].runs(axis, pixel),
                 body);
  };
  const int64_t plane = planes_of_block(grid, call.planes).first;
  const S* windows = static_cast<const S*>(call.windows) + plane * call.windows_plane + element % call.depth;
  double sum = 0;
  along(0, [&](TermRun<Index> z) {
    along(1, [&](TermRun<Index> y) {
      along(2, [&](TermRun<Index> x) {
        const Index terms = z.count * y.count * x.count;
#pragma unroll 4
        for (Index term = lane_id(); term < terms; term += kWarp) {
          const Index line = term / x.count;
          const Index offset = z.at(line / y.count) + y.at(line % y.count) + x.at(term % x.count);
          sum += widened(load_pack<1>(windows + offset).values[0]);
        }
      });
    });
  });
  sum_across_lanes<1, kWarp>(&sum);
  if (lane_id() == 0) {
    static_cast<S*>(call.image)[plane * call.image_plane + element] = static_cast<S>(static_cast<Compute<S>>(sum));
  }
}

template <class S, class Index>
void launch(const Windows<Index>& indexed, const Windows<int64_t>& call, const PlaneGrid& grid) {
  sum_edges<S><<<grid.blocks, kWindowThreads, 0, current_stream()>>>(indexed, WindowPadding<Index>(call), grid);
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
