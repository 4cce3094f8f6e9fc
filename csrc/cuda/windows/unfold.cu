// Unfold on CUDA.
//
// All planes have the same geometry, so a thread works out its offsets once and uses them on several planes. Writes are
// coalesced, and reads are gathered through L1. In any layout, a block takes all taps of some neighbouring windows, so
// that it uses whole sectors of the rows that it reads.
#include "common/window_types.h"
#include "cuda/common/runtime.h"
#include "cuda/engines.h"
#include "cuda/windows/indexing.cuh"

namespace roi_ops::cuda {
namespace {

// Elements are numbered (group of windows, tap, window in the group, depth). A group is one window, or a block's worth
// where the same tap of neighbouring windows lies together.
template <class Index>
struct UnfoldIndexing {
  FastDivmod<Index> depth;
  FastDivmod<Index> group;
  FastDivmod<Index> taps[kWindowAxes];
  FastDivmod<Index> windows[kWindowAxes];
  Index group_size;
  Index window_count;
  PlaneGrid grid;
};

// A thread writes Vector neighbouring elements at once.
template <class Bits, class Index, int FirstAxis, int Vector>
__global__ __launch_bounds__(kWindowThreads) void copy_windows(const __grid_constant__ Windows<Index> call,
                                                               const __grid_constant__ UnfoldIndexing<Index> indexing) {
  const Index first = static_cast<Index>(piece_of_block(indexing.grid)) * (kWindowThreads * select::kUnfoldElements);
  const auto [first_plane, planes] = planes_of_block(indexing.grid, call.planes);
  prefetch_planes<Bits>(indexing.grid, call.image, call.image_plane, {first_plane, planes});
  Index sources[select::kUnfoldElements];  // -1 for padding
  Index targets[select::kUnfoldElements];  // -1 past the end
#pragma unroll
  for (int k = 0; k < select::kUnfoldElements; ++k) {
    Index number = first + (k / Vector * kWindowThreads + threadIdx.x) * Vector + k % Vector;
    Index source = call.depth == 1 ? 0 : indexing.depth.take(number);
    Index target = source;
    const Index in_group = indexing.group.take(number);
    Index taps[kWindowAxes];
#pragma unroll
    for (int a = kWindowAxes - 1; a >= FirstAxis; --a) {
      taps[a] = indexing.taps[a].take(number);
    }
    number = number * indexing.group_size + in_group;
    const bool exists = number < indexing.window_count;
    bool inside = exists;
#pragma unroll
    for (int a = kWindowAxes - 1; a >= FirstAxis; --a) {
      const WindowAxis<Index>& axis = call.axes[a];
      const Index window = a == FirstAxis ? number : indexing.windows[a].take(number);
      const Index pixel = axis.pixel(exists ? window : 0, taps[a]);
      inside = inside && axis.holds(pixel);
      source += inside ? pixel * axis.pixel_stride : 0;
      target += exists ? axis.offset(window, taps[a]) : 0;
    }
    sources[k] = inside ? source : -1;
    targets[k] = exists ? target : -1;
  }

  const Bits* image = static_cast<const Bits*>(call.image) + first_plane * call.image_plane;
  Bits* windows = static_cast<Bits*>(call.windows) + first_plane * call.windows_plane;
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    Bits values[select::kUnfoldElements];
#pragma unroll
    for (int k = 0; k < select::kUnfoldElements; ++k) {
      values[k] = sources[k] >= 0 ? __ldg(image + sources[k]) : Bits{};
    }
#pragma unroll
    for (int k = 0; k < select::kUnfoldElements; k += Vector) {
      if (targets[k] >= 0) {
        store_pack<Vector>(windows + targets[k], values + k);
      }
    }
    image = opaque_pointer(image + call.image_plane);
    windows = opaque_pointer(windows + call.windows_plane);
  }
}

// With few planes, nothing repays those offsets. So here a thread takes one window of one plane, and steps through its
// taps.
template <class Bits>
__global__ __launch_bounds__(kWindowThreads) void copy_taps(const __grid_constant__ Windows<int> call, PlaneGrid grid) {
  constexpr int kTapsAtOnce = 4;
  const WindowAxis<int>& rows = call.axes[1];
  const WindowAxis<int>& columns = call.axes[2];
  const auto window = static_cast<int>(piece_of_block(grid) * kWindowThreads + threadIdx.x);
  const int i = window / columns.windows;
  const int j = window % columns.windows;
  const int64_t plane = planes_of_block(grid, call.planes).first;
  const Bits* image = static_cast<const Bits*>(call.image) + plane * call.image_plane;
  Bits* windows = static_cast<Bits*>(call.windows) + plane * call.windows_plane;
  for (int u = 0; i < rows.windows && u < rows.kernel; ++u) {
    const int y = rows.pixel(i, u);
#pragma unroll 1
    for (int first = 0; first < columns.kernel; first += kTapsAtOnce) {
      Bits values[kTapsAtOnce];
#pragma unroll
      for (int k = 0; k < kTapsAtOnce; ++k) {
        const int x = columns.pixel(j, lesser(first + k, columns.kernel - 1));
        values[k] = rows.holds(y) && columns.holds(x) ? __ldg(image + (y * rows.pixel_stride + x)) : Bits{};
      }
#pragma unroll
      for (int k = 0; k < kTapsAtOnce && first + k < columns.kernel; ++k) {
        store_pack<1>(windows + (rows.offset(i, u) + columns.offset(j, first + k)), values + k);
      }
    }
  }
}

template <class Bits, class Index, int FirstAxis>
void launch(const Windows<Index>& call, const select::CudaUnfoldPlan& plan) {
  UnfoldIndexing<Index> indexing = {FastDivmod<Index>(call.depth), FastDivmod<Index>(plan.group_windows)};
  indexing.group_size = plan.group_windows;
  indexing.window_count = 1;
  indexing.grid = plan.grid;
  for (int a = 0; a < kWindowAxes; ++a) {
    indexing.taps[a] = FastDivmod<Index>(call.axes[a].kernel);
    indexing.windows[a] = FastDivmod<Index>(call.axes[a].windows);
    indexing.window_count *= call.axes[a].windows;
  }
  auto* kernel = copy_windows<Bits, Index, FirstAxis, 1>;
  if constexpr (sizeof(Index) == 4) {
    kernel = plan.variant == select::UnfoldStores::Vector ? copy_windows<Bits, Index, FirstAxis, select::kUnfoldVector>
                                                          : kernel;
  }
  kernel<<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(call, indexing);
  check_launch();
}

}  // namespace

void unfold(const Windows<int64_t>& call, const select::CudaUnfoldPlan& plan, c10::ScalarType dtype) {
  with_bits_type(c10::elementSize(dtype), [&](auto bits) {
    if (plan.variant == select::UnfoldStores::Taps) {
      copy_taps<decltype(bits)><<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(plan.narrow, plan.grid);
      return check_launch();
    }
    with_indexing(call, plan, [&](const auto& indexed, auto first_axis) {
      launch<decltype(bits), decltype(indexed.depth), first_axis>(indexed, plan);
    });
  });
}

}  // namespace roi_ops::cuda
