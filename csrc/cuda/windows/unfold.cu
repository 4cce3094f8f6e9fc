// Unfold on CUDA.
//
// All planes have the same geometry, so a thread works out its offsets once and uses them on several planes. Writes are
// coalesced, and reads are gathered through L1. In any layout, a block takes all taps of some neighbouring windows, so
// that it uses whole sectors of the rows that it reads.
#include "common/window_types.h"
#include "cuda/common/runtime.h"
#include "cuda/engines.h"
#include "cuda/windows/indexing.cuh"
#include "geometry/windows/padding.h"
#include "geometry/windows/totals.h"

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

// A kernel's Options are Plain or WindowPadding, with which it moves bits, or Weighting, for the gradient of a fold.
struct Plain {};

template <class Index>
struct Weighting {
  TotalsAxis<Index> axes[kWindowAxes];

  explicit Weighting(const Windows<int64_t>& call) {
    const WindowTotals totals(call);
    for (int a = 0; a < kWindowAxes; ++a) {
      const TotalsAxis<int64_t>& axis = totals.axes[a];
      axes[a] = {static_cast<Index>(axis.neighbours), static_cast<Index>(axis.skipped),
                 static_cast<Index>(axis.padding), static_cast<Index>(axis.pixel_stride),
                 static_cast<Index>(axis.weight_stride)};
    }
  }
};

// The weight and the total of a tap, with 1 for what the call lacks.
template <class T>
struct Share {
  T weight = 1;
  T total = 1;

  template <class Index>
  __device__ void load(const Windows<Index>& call, bool inside, Index weight_offset, Index total_offset) {
    if (inside && call.weight != nullptr) {
      weight = __ldg(static_cast<const T*>(call.weight) + weight_offset);
    }
    if (inside && call.mean) {
      total = __ldg(static_cast<const T*>(call.totals) + total_offset);
    }
  }

  __device__ T factor() const { return share_of(weight, total); }
};

template <class S>
__device__ __forceinline__ S load_element(const S* from) {
  if constexpr (std::is_class_v<S>) {
    return load_pack<1>(from).values[0];
  } else {
    return __ldg(from);
  }
}

// Loading all shares at once would take registers that the loop over planes has no use for. 0 leaves it to the
// compiler.
template <class S, class Options>
constexpr int resident_blocks(int vector) {
  if (sizeof(S) == 8 || !std::is_same_v<Options, Weighting<int>>) {
    return 0;
  }
  return vector == 1 ? 4 : lesser(5, kMostResidentBlocks);
}

// A thread writes Vector neighbouring elements at once.
template <class S, class Index, int FirstAxis, int Vector, class Options>
__global__ __launch_bounds__(kWindowThreads, (resident_blocks<S, Options>(Vector))) void copy_windows(
    const __grid_constant__ Windows<Index> call, const __grid_constant__ UnfoldIndexing<Index> indexing,
    const __grid_constant__ Options options) {
  constexpr bool kWeighted = std::is_same_v<Options, Weighting<Index>>;
  const Index first = static_cast<Index>(piece_of_block(indexing.grid)) * (kWindowThreads * select::kUnfoldElements);
  const auto [first_plane, planes] = planes_of_block(indexing.grid, call.planes);
  prefetch_planes<S>(indexing.grid, call.image, call.image_plane, {first_plane, planes});
  Index sources[select::kUnfoldElements];  // -1 for padding
  Index targets[select::kUnfoldElements];  // -1 past the end
  Share<Compute<S>> shares[select::kUnfoldElements];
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
    sources[k] = kWeighted && factors[k] == 0 ? -1 : sources[k];  // which hides a NaN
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
        values[k] = static_cast<S>(widened(values[k]) * factors[k]);
      }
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
template <class S, class Options>
__global__ __launch_bounds__(kWindowThreads) void copy_taps(const __grid_constant__ Windows<int> call, PlaneGrid grid,
                                                            const __grid_constant__ Options options) {
  constexpr int kTapsAtOnce = 4;
  constexpr bool kRepeats = std::is_same_v<Options, WindowPadding<int>>;
  constexpr bool kWeighted = std::is_same_v<Options, Weighting<int>>;
  const WindowAxis<int>& rows = call.axes[1];
  const WindowAxis<int>& columns = call.axes[2];
  const auto window = static_cast<int>(piece_of_block(grid) * kWindowThreads + threadIdx.x);
  const int i = window / columns.windows;
  const int j = window % columns.windows;
  const int64_t plane = planes_of_block(grid, call.planes).first;
  const S* image = static_cast<const S*>(call.image) + plane * call.image_plane;
  S* windows = static_cast<S*>(call.windows) + plane * call.windows_plane;
  for (int u = 0; i < rows.windows && u < rows.kernel; ++u) {
    int y = rows.pixel(i, u);
    if constexpr (kRepeats) {
      y = options.axes[1].source(rows, y);
    }
#pragma unroll 1
    for (int first = 0; first < columns.kernel; first += kTapsAtOnce) {
      S values[kTapsAtOnce];
      Share<Compute<S>> shares[kTapsAtOnce];
#pragma unroll
      for (int k = 0; k < kTapsAtOnce; ++k) {
        const int v = lesser(first + k, columns.kernel - 1);
        const int x = columns.pixel(j, v);
        if constexpr (kRepeats) {
          values[k] = load_element(image + (y * rows.pixel_stride + options.axes[2].source(columns, x)));
        } else {
          values[k] = rows.holds(y) && columns.holds(x) ? load_element(image + (y * rows.pixel_stride + x)) : S{};
        }
        if constexpr (kWeighted) {
          shares[k].load(call, rows.holds(y) && columns.holds(x), u * columns.kernel + v,
                         options.axes[1].offset(rows, i, u) + options.axes[2].offset(columns, j, v));
        }
      }
      if constexpr (kWeighted) {
#pragma unroll
        for (int k = 0; k < kTapsAtOnce; ++k) {
          const Compute<S> factor = shares[k].factor();
          values[k] = static_cast<S>(factor == 0 ? 0 : widened(values[k]) * factor);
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
void launch(const Windows<Index>& call, const select::CudaUnfoldPlan& plan, const Options& options) {
  UnfoldIndexing<Index> indexing = {FastDivmod<Index>(call.depth), FastDivmod<Index>(plan.group_windows)};
  indexing.group_size = plan.group_windows;
  indexing.window_count = 1;
  indexing.grid = plan.grid;
  for (int a = 0; a < kWindowAxes; ++a) {
    indexing.taps[a] = FastDivmod<Index>(call.axes[a].kernel);
    indexing.windows[a] = FastDivmod<Index>(call.axes[a].windows);
    indexing.window_count *= call.axes[a].windows;
  }
  auto* kernel = copy_windows<S, Index, FirstAxis, 1, Options>;
  if constexpr (sizeof(Index) == 4) {
    if (plan.variant == select::UnfoldStores::Taps) {
      copy_taps<S><<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(call, plan.grid, options);
      return check_launch();
    }
    if (plan.variant == select::UnfoldStores::Vector) {
      kernel = copy_windows<S, Index, FirstAxis, select::kUnfoldVector, Options>;
    }
  }
  kernel<<<plan.grid.blocks, kWindowThreads, 0, current_stream()>>>(call, indexing, options);
  check_launch();
}

}  // namespace

void unfold(const Windows<int64_t>& call, const select::CudaUnfoldPlan& plan, c10::ScalarType dtype) {
  with_indexing(call, plan, [&](const auto& indexed, auto first_axis) {
    using Index = decltype(indexed.depth);
    constexpr int kFirstAxis = decltype(first_axis)::value;
    if (call.mean || call.weight != nullptr) {
      return with_float_type(
          dtype, [&](auto stored) { launch<decltype(stored), kFirstAxis>(indexed, plan, Weighting<Index>(call)); });
    }
    with_bits_type(c10::elementSize(dtype), [&](auto bits) {
      if (call.padding_mode == PaddingMode::Zeros) {
        launch<decltype(bits), kFirstAxis>(indexed, plan, Plain{});
      } else {
        launch<decltype(bits), kFirstAxis>(indexed, plan, WindowPadding<Index>(call));
      }
    });
  });
}

}  // namespace roi_ops::cuda
