// Sliding windows and their transpose on CUDA.
//
// All planes have the same geometry, so a thread works out its offsets once and uses them on several planes. Writes are
// coalesced and reads are gathered through L1. A block of the forward pass takes all taps of a run of windows, in any
// layout, so that it uses whole sectors of the rows that it reads. The transpose gathers too: a thread owns a pixel and
// adds up the windows on it in a fixed order, with no atomics.
#include <c10/macros/Macros.h>

#include <algorithm>
#include <cstdint>
#include <limits>

// It needs the headers above.
#include <ATen/cuda/detail/IntegerDivider.cuh>

#include "common/window_types.h"
#include "cuda/common/runtime.h"
#include "cuda/common/warp.cuh"
#include "cuda/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kElementsPerThread = 8;
constexpr int kTapsAtOnce = 3;
constexpr int kEnoughBlocks = 2048;
constexpr int kMostPlanes = 16;

// Takes a number apart into mixed-radix digits, least significant first.
template <class Index>
struct FastDivmod {
  using Unsigned = std::make_unsigned_t<Index>;
  at::cuda::detail::IntDivider<Unsigned> divider = {1};

  FastDivmod() = default;
  explicit FastDivmod(int64_t base) : divider(static_cast<Unsigned>(base)) {}

  __device__ Index take(Index& number) const {
    const auto split = divider.divmod(number);
    number = split.div;
    return split.mod;
  }
};

struct PlaneGroup {
  int64_t first;
  int count;
};

// A block takes one piece of each plane in a group.
struct PlaneGrid {
  unsigned pieces;
  int planes_per_group;

  PlaneGrid() = default;
  // Groups are whole multiples of `unit`, and as large as leaves enough blocks to fill the device.
  PlaneGrid(int64_t planes, int64_t plane_pieces, int unit)
      : pieces(grid_of(plane_pieces)),
        planes_per_group(unit * static_cast<int>(std::clamp<int64_t>(planes * pieces / kEnoughBlocks / unit, 1,
                                                                     kMostPlanes / unit))) {}

  unsigned grid(int64_t planes) const { return grid_of(ceil_div<int64_t>(planes, planes_per_group) * pieces); }
  __device__ unsigned piece() const { return blockIdx.x % pieces; }
  __device__ PlaneGroup own_planes(int64_t planes) const {
    const int64_t first = int64_t{blockIdx.x / pieces} * planes_per_group;
    return {first, static_cast<int>(lesser<int64_t>(planes_per_group, planes - first))};
  }

  // The blocks of a group ask for its planes between them, and work out their offsets while those arrive. Planes much
  // larger than what the blocks write are mostly skipped by the windows, so they are left alone.
  template <class S>
  __device__ void prefetch_planes(const void* tensor, int64_t plane_size, PlaneGroup group) const {
    constexpr int kStep = 64 / sizeof(S);
    const int64_t step = int64_t{pieces} * kThreads * kStep;
    const int64_t end = plane_size <= step ? group.count * plane_size : 0;
    for (int64_t k = (int64_t{piece()} * kThreads + threadIdx.x) * kStep; k < end; k += step) {
      prefetch<Cache::L2>(static_cast<const S*>(tensor) + group.first * plane_size + k);
    }
  }
};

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
__global__ __launch_bounds__(kThreads) void copy_windows(const __grid_constant__ Windows<Index> call,
                                                         const __grid_constant__ UnfoldIndexing<Index> indexing) {
  const Index first = static_cast<Index>(indexing.grid.piece()) * (kThreads * kElementsPerThread);
  const auto [first_plane, planes] = indexing.grid.own_planes(call.planes);
  indexing.grid.template prefetch_planes<Bits>(call.image, call.image_plane, {first_plane, planes});
  Index sources[kElementsPerThread];  // -1 for padding
  Index targets[kElementsPerThread];  // -1 past the end
#pragma unroll
  for (int k = 0; k < kElementsPerThread; ++k) {
    Index number = first + (k / Vector * kThreads + threadIdx.x) * Vector + k % Vector;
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
    Bits values[kElementsPerThread];
#pragma unroll
    for (int k = 0; k < kElementsPerThread; ++k) {
      values[k] = sources[k] >= 0 ? __ldg(image + sources[k]) : Bits{};
    }
#pragma unroll
    for (int k = 0; k < kElementsPerThread; k += Vector) {
      if (targets[k] >= 0) {
        store_pack<Vector>(windows + targets[k], values + k);
      }
    }
    image = opaque_pointer(image + call.image_plane);
    windows = opaque_pointer(windows + call.windows_plane);
  }
}

template <class Index>
struct FoldIndexing {
  FastDivmod<Index> depth;
  FastDivmod<Index> sizes[kWindowAxes];
  PlaneGrid grid;
};

// A thread adds up several planes at a time to keep reads in flight; more if Sparse, where a pixel has about one term.
template <bool Sparse>
constexpr int kPlanesAtOnce = Sparse ? 4 : 2;

template <class S, class Sum, class Index, int FirstAxis, bool Sparse, int Planes = kPlanesAtOnce<Sparse>>
__global__ __launch_bounds__(kThreads) void sum_windows(const __grid_constant__ Windows<Index> call,
                                                        const __grid_constant__ FoldIndexing<Index> indexing) {
  const Index element = static_cast<Index>(indexing.grid.piece()) * kThreads + threadIdx.x;
  const auto [first_plane, planes] = indexing.grid.own_planes(call.planes);
  if constexpr (Sparse) {
    indexing.grid.template prefetch_planes<S>(call.windows, call.windows_plane, {first_plane, planes});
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
__global__ __launch_bounds__(kThreads) void divide_pixels(const __grid_constant__ Windows<int64_t> call,
                                                          const PlaneGrid grid, S* result) {
  const int64_t element = int64_t{grid.piece()} * kThreads + threadIdx.x;
  if (element >= call.image_plane) {
    return;
  }
  int64_t count = 1;
  for (const WindowAxis<int64_t>& axis : call.axes) {
    count *= axis.cover(element / axis.pixel_stride % axis.size).count;
  }
  const auto [first_plane, planes] = grid.own_planes(call.planes);
  for (int plane = 0; plane < planes; ++plane) {
    const int64_t offset = (first_plane + plane) * call.image_plane + element;
    result[offset] = static_cast<S>(widened(static_cast<const S*>(call.image)[offset]) /
                                    static_cast<Compute<S>>(greater<int64_t>(count, 1)));
  }
}

template <class Bits, class Index, int FirstAxis>
void launch_copy(const Windows<Index>& call) {
  UnfoldIndexing<Index> indexing = {};
  indexing.window_count = 1;
  int64_t taps = 1;
  for (int a = 0; a < kWindowAxes; ++a) {
    indexing.taps[a] = FastDivmod<Index>(call.axes[a].kernel);
    indexing.windows[a] = FastDivmod<Index>(call.axes[a].windows);
    indexing.window_count *= call.axes[a].windows;
    taps *= call.axes[a].kernel;
  }
  indexing.group_size = call.taps_outermost ? lesser<Index>(indexing.window_count, kThreads) : 1;
  indexing.group = FastDivmod<Index>(indexing.group_size);
  indexing.depth = FastDivmod<Index>(call.depth);
  const int64_t groups = ceil_div(indexing.window_count, indexing.group_size);
  indexing.grid =
      PlaneGrid(call.planes,
                ceil_div<int64_t>(groups * indexing.group_size * taps * call.depth, kThreads * kElementsPerThread), 1);
  // Runs of windows would scatter a warp's reads too widely, unless the windows are next to each other.
  const bool in_runs =
      call.taps_outermost ? indexing.window_count % 4 == 0 && call.axes[2].stride == 1 : call.windows_plane % 4 == 0;
  auto* kernel = copy_windows<Bits, Index, FirstAxis, 1>;
  if constexpr (sizeof(Index) == 4) {
    kernel = in_runs ? copy_windows<Bits, Index, FirstAxis, 4> : kernel;
  }
  kernel<<<indexing.grid.grid(call.planes), kThreads, 0, current_stream()>>>(call, indexing);
  check_launch();
}

template <class S, class Index, int FirstAxis, bool Sparse, class Sum = WindowSum<S>>
void launch_sum(const Windows<Index>& call) {
  FoldIndexing<Index> indexing = {FastDivmod<Index>(call.depth)};
  for (int a = 0; a < kWindowAxes; ++a) {
    indexing.sizes[a] = FastDivmod<Index>(call.axes[a].size);
  }
  indexing.grid = PlaneGrid(call.planes, ceil_div<int64_t>(call.image_plane, kThreads), kPlanesAtOnce<Sparse>);
  sum_windows<S, Sum, Index, FirstAxis, Sparse>
      <<<indexing.grid.grid(call.planes), kThreads, 0, current_stream()>>>(call, indexing);
  check_launch();
}

// Calls body(call, first axis in use), with 32-bit arithmetic where that has room to spare.
template <class Body>
void with_narrowest_index(const Windows<int64_t>& call, const Body& body) {
  bool fits = true;
  const auto narrow = [&fits](int64_t value) {
    fits = fits && std::abs(value) < std::numeric_limits<int>::max() / 2;
    return static_cast<int>(value);
  };
  Windows<int> small = {{},
                        narrow(call.depth),
                        narrow(call.image_plane),
                        narrow(call.windows_plane),
                        call.planes,
                        call.taps_outermost,
                        call.mean,
                        call.image,
                        call.windows};
  for (int a = 0; a < kWindowAxes; ++a) {
    const WindowAxis<int64_t>& axis = call.axes[a];
    small.axes[a] = {narrow(axis.size),          narrow(axis.kernel),    narrow(axis.stride),
                     narrow(axis.dilation),      narrow(axis.padding),   narrow(axis.windows),
                     narrow(axis.window_step),   narrow(axis.tap_step),  narrow(axis.pixel_stride),
                     narrow(axis.window_stride), narrow(axis.tap_stride)};
    narrow(axis.pixel(axis.windows, axis.kernel) + axis.padding);
    narrow(axis.cover_step());
  }
  const WindowAxis<int64_t>& outermost = call.axes[0];
  if (!fits) {
    body(call, std::integral_constant<int, 0>{});
  } else if (outermost.size * outermost.kernel * outermost.windows > 1 || outermost.padding > 0) {
    body(small, std::integral_constant<int, 0>{});
  } else {
    body(small, std::integral_constant<int, 1>{});
  }
}

}  // namespace

void windows_forward(const Windows<int64_t>& call, c10::ScalarType dtype) {
  with_bits_type(c10::elementSize(dtype), [&](auto bits) {
    with_narrowest_index(call, [](const auto& narrowest, auto first_axis) {
      launch_copy<decltype(bits), decltype(narrowest.depth), first_axis>(narrowest);
    });
  });
}

void windows_transpose(const Windows<int64_t>& call, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if constexpr (std::is_same_v<WindowSum<S>, float>) {
      if (has_long_sums(call)) {
        return launch_sum<S, int64_t, 0, false, double>(call);
      }
    }
    with_narrowest_index(call, [](const auto& narrowest, auto first_axis) {
      using Index = decltype(narrowest.depth);
      if constexpr (sizeof(Index) == 4) {
        if (narrowest.windows_plane <= narrowest.image_plane) {
          return launch_sum<S, Index, first_axis, true>(narrowest);
        }
      }
      launch_sum<S, Index, first_axis, false>(narrowest);
    });
  });
}

void divide_by_cover(const Windows<int64_t>& call, void* result, c10::ScalarType dtype) {
  const PlaneGrid grid(call.planes, ceil_div<int64_t>(call.image_plane, kThreads), 1);
  with_float_type(dtype, [&](auto stored) {
    divide_pixels<<<grid.grid(call.planes), kThreads, 0, current_stream()>>>(call, grid,
                                                                             static_cast<decltype(stored)*>(result));
    check_launch();
  });
}

}  // namespace roi_ops::cuda
