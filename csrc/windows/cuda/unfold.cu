// Unfold on CUDA.
//
// All planes have the same geometry, so a thread works out its offsets once and uses them on several planes. Writes are
// coalesced, and reads are gathered through L1. In any layout, a block takes all taps of some neighbouring windows, so
// that it uses whole sectors of the rows that it reads.
#include "core/cuda/dependent_launch.cuh"
#include "windows/cuda/unfold_options.cuh"
#include "windows/geometry/padding.h"
#include "windows/geometry/types.h"
#include "windows/plan/plan.h"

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

template <class S>
__device__ __forceinline__ S load_element(const S* from) {
  if constexpr (std::is_class_v<S>) {
    return load_pack<1>(from).values[0];
  } else {
    return __ldg(from);
  }
}

// With weights, the compiler would load them all at once, and so take registers that the loop over planes has no use
// for. Asking it to fit four blocks on a multiprocessor prevents that; 0 leaves it alone.
template <class S, class Index, int FirstAxis, class Options,
          int Blocks = sizeof(S) < 8 && std::is_same_v<Options, Weighting<int>> ? 4 : 0>
__global__ __launch_bounds__(kWindowThreads,
                             Blocks) void copy_windows(const __grid_constant__ Windows<Index> call,
                                                       const __grid_constant__ UnfoldIndexing<Index> indexing,
                                                       const __grid_constant__ Options options) {
  constexpr bool kWeighted = kIsWeighted<Options>;
  const Index first = static_cast<Index>(piece_of_block(indexing.grid)) * (kWindowThreads * select::kUnfoldElements);
  const auto [first_plane, planes] = planes_of_block(indexing.grid, call.planes);
  prefetch_planes<S>(indexing.grid, call.image, call.image_plane, {first_plane, planes});
  if constexpr (kWeighted) {
    wait_for_previous_kernel();  // which writes the totals
  }
  Index sources[select::kUnfoldElements];  // -1 for padding
  Index targets[select::kUnfoldElements];  // -1 past the end
  Share<Compute<S>> shares[select::kUnfoldElements];
#pragma unroll
  for (int k = 0; k < select::kUnfoldElements; ++k) {
    Index number = first + k * kWindowThreads + threadIdx.x;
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
    Index weight = 0;
    Index total = 0;
#pragma unroll
    for (int a = kWindowAxes - 1; a >= FirstAxis; --a) {
      const WindowAxis<Index>& axis = call.axes[a];
      const Index window = a == FirstAxis ? number : indexing.windows[a].take(number);
      Index pixel = axis.pixel(exists ? window : 0, taps[a]);
      if constexpr (std::is_same_v<Options, WindowPadding<Index>>) {
        pixel = options.axes[a].source(axis, pixel);
      } else {
        inside = inside && axis.holds(pixel);
      }
      if constexpr (kWeighted) {
        weight += taps[a] * options.axes[a].weight_stride;
        total += inside ? options.axes[a].offset(axis, window, taps[a]) : 0;
      }
      source += inside ? pixel * axis.pixel_stride : 0;
      target += exists ? axis.offset(window, taps[a]) : 0;
    }
    sources[k] = inside ? source : -1;
    targets[k] = exists ? target : -1;
    if constexpr (kWeighted) {
      shares[k].load(call, inside, weight, total);
    }
  }
  Compute<S> factors[select::kUnfoldElements];
#pragma unroll
  for (int k = 0; k < select::kUnfoldElements; ++k) {
    factors[k] = shares[k].factor();
  }

  const S* image = static_cast<const S*>(call.image) + first_plane * call.image_plane;
  S* windows = static_cast<S*>(call.windows) + first_plane * call.windows_plane;
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    S values[select::kUnfoldElements];
#pragma unroll
    for (int k = 0; k < select::kUnfoldElements; ++k) {
      values[k] = sources[k] >= 0 ? load_element(image + sources[k]) : S{};
    }
    if constexpr (kWeighted) {
#pragma unroll
      for (int k = 0; k < select::kUnfoldElements; ++k) {
        values[k] = static_cast<S>(weighted(values[k], factors[k], sources[k] >= 0));
      }
    }
#pragma unroll
    for (int k = 0; k < select::kUnfoldElements; ++k) {
      if (targets[k] >= 0) {
        store_pack<1>(windows + targets[k], values + k);
      }
    }
    image = opaque_pointer(image + call.image_plane);
    windows = opaque_pointer(windows + call.windows_plane);
  }
}

// With few planes, nothing repays those offsets. So here a thread takes one window of one plane, and steps through its
// taps.
template <class S, class Options>
__global__ __launch_bounds__(kWindowThreads) void copy_taps(const __grid_constant__ Windows<int> call, PlaneGrid grid,
                                                            const __grid_constant__ Options options) {
  constexpr int kTapsAtOnce = 4;
  constexpr bool kRepeats = std::is_same_v<Options, WindowPadding<int>>;
  const WindowAxis<int>& rows = call.axes[1];
  const WindowAxis<int>& columns = call.axes[2];
  const auto window = static_cast<int>(piece_of_block(grid) * kWindowThreads + threadIdx.x);
  const int i = window / columns.windows;
  const int j = window % columns.windows;
  const int64_t plane = planes_of_block(grid, call.planes).first;
  const S* image = opaque_pointer(static_cast<const S*>(call.image) + plane * call.image_plane);
  S* windows = opaque_pointer(static_cast<S*>(call.windows) + plane * call.windows_plane);
  if constexpr (kIsWeighted<Options>) {
    wait_for_previous_kernel();
  }
  for (int u = 0; i < rows.windows && u < rows.kernel; ++u) {
    int y = rows.pixel(i, u);
    if constexpr (kRepeats) {
      y = options.axes[1].source(rows, y);
    }
    const unsigned width = kRepeats || rows.holds(y) ? columns.size : 0;
#pragma unroll 1
    for (int first = 0; first < columns.kernel; first += kTapsAtOnce) {
      S values[kTapsAtOnce];
      bool inside[kTapsAtOnce];
      Share<Compute<S>> shares[kTapsAtOnce];
#pragma unroll
      for (int k = 0; k < kTapsAtOnce; ++k) {
        const int v = lesser(first + k, columns.kernel - 1);
        int x = columns.pixel(j, v);
        if constexpr (kRepeats) {
          x = options.axes[2].source(columns, x);
        }
        inside[k] = kRepeats || static_cast<unsigned>(x) < width;
        values[k] = inside[k] ? load_element(image + (y * rows.pixel_stride + x)) : S{};
        if constexpr (kIsWeighted<Options>) {
          shares[k].load(call, inside[k], u * columns.kernel + v,
                         options.axes[1].offset(rows, i, u) + options.axes[2].offset(columns, j, v));
        }
      }
      if constexpr (kIsWeighted<Options>) {
#pragma unroll
        for (int k = 0; k < kTapsAtOnce; ++k) {
          values[k] = static_cast<S>(weighted(values[k], shares[k].factor(), inside[k]));
        }
      }
#pragma unroll
      for (int k = 0; k < kTapsAtOnce && first + k < columns.kernel; ++k) {
        store_pack<1>(windows + (rows.offset(i, u) + columns.offset(j, first + k)), values + k);
      }
    }
  }
}

template <class S, int FirstAxis, class Index, class Options>
void launch(const Windows<Index>& call, const select::CudaWindowsPlan& plan, const Options& options) {
  UnfoldIndexing<Index> indexing = {FastDivmod<Index>(call.depth), FastDivmod<Index>(plan.group_windows)};
  indexing.group_size = plan.group_windows;
  indexing.window_count = 1;
  indexing.grid = plan.grid;
  for (int a = 0; a < kWindowAxes; ++a) {
    indexing.taps[a] = FastDivmod<Index>(call.axes[a].kernel);
    indexing.windows[a] = FastDivmod<Index>(call.axes[a].windows);
    indexing.window_count *= call.axes[a].windows;
  }
  const bool dependent = kIsWeighted<Options> && call.mean;
  const unsigned blocks = plan.grid.blocks;
  if constexpr (sizeof(Index) == 4 && FirstAxis == 1) {
    if (plan.by_taps) {
      return launch_dependent<copy_taps<S, Options>>(dependent, {blocks, kWindowThreads}, call, plan.grid, options);
    }
  }
  launch_dependent<copy_windows<S, Index, FirstAxis, Options>>(dependent, {blocks, kWindowThreads}, call, indexing,
                                                               options);
}

}  // namespace

void unfold(const Windows<int64_t>& call, const select::CudaWindowsPlan& plan, c10::ScalarType dtype) {
  with_indexing(call, plan, [&](const auto& indexed, auto first_axis) {
    using Index = decltype(indexed.depth);
    constexpr int kFirstAxis = decltype(first_axis)::value;
    if (call.mean || call.weight != nullptr) {
      return with_float_type(
          dtype, [&](auto stored) { launch<decltype(stored), kFirstAxis>(indexed, plan, Weighting<Index>(call)); });
    }
    with_bits_type(element_size(dtype), [&](auto bits) {
      if (call.padding_mode == PaddingMode::Zeros) {
        launch<decltype(bits), kFirstAxis>(indexed, plan, Plain{});
      } else {
        launch<decltype(bits), kFirstAxis>(indexed, plan, WindowPadding<Index>(call));
      }
    });
  });
}

}  // namespace roi_ops::cuda
