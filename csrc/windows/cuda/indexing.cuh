// Index arithmetic that unfold and fold share.
#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>

// It needs the headers above.
#include <ATen/cuda/detail/IntegerDivider.cuh>

#include "core/cuda/warp.cuh"
#include "windows/plan/plan.h"

namespace roi_ops::cuda {

using select::kWindowThreads;
using select::PlaneGrid;

// Division by a constant with a multiplication. take() returns the remainder, and leaves the quotient in `number`.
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

// 0 where the total is. In float32 it is within 2 units in the last place, at a third of the cost of a division.
template <class T>
__device__ T share_of(T value, T total) {
  if constexpr (std::is_same_v<T, float>) {
    return total == 0 ? 0 : __fdividef(value, total);
  } else {
    return total == 0 ? 0 : value / total;
  }
}

struct PlaneGroup {
  int64_t first;
  int count;
};

__device__ inline unsigned piece_of_block(const PlaneGrid& grid) {
  return blockIdx.x % grid.pieces;
}

__device__ inline PlaneGroup planes_of_block(const PlaneGrid& grid, int64_t planes) {
  const int64_t first = int64_t{blockIdx.x / grid.pieces} * grid.planes_per_group;
  return {first, static_cast<int>(lesser<int64_t>(grid.planes_per_group, planes - first))};
}

// The blocks of a group prefetch its planes between them, and work out their offsets meanwhile. Planes that are much
// larger than what the blocks write are mostly skipped by the windows, and so are not prefetched.
template <class S>
__device__ void prefetch_planes(const PlaneGrid& grid, const void* tensor, int64_t plane_size, PlaneGroup group) {
  constexpr int kStep = 64 / sizeof(S);
  const int64_t step = int64_t{grid.pieces} * kWindowThreads * kStep;
  const int64_t end = plane_size <= step ? group.count * plane_size : 0;
  for (int64_t k = (int64_t{piece_of_block(grid)} * kWindowThreads + threadIdx.x) * kStep; k < end; k += step) {
    prefetch<Cache::L2>(static_cast<const S*>(tensor) + group.first * plane_size + k);
  }
}

// Calls body(call in the plan's index type, first axis in use).
template <class Body>
void with_indexing(const Windows<int64_t>& call, const select::CudaWindowsPlan& plan, const Body& body) {
  switch (plan.indexing) {
    case select::WindowIndexing::Int32In2d:
      return body(plan.narrow, std::integral_constant<int, 1>{});
    case select::WindowIndexing::Int32In3d:
      return body(plan.narrow, std::integral_constant<int, 0>{});
    default:
      return body(call, std::integral_constant<int, 0>{});
  }
}

// From the number of an element of the image to its pixel.
template <class Index>
struct FoldIndexing {
  FastDivmod<Index> depth;
  FastDivmod<Index> sizes[kWindowAxes];
  PlaneGrid grid;

  FoldIndexing(const Windows<Index>& call, const PlaneGrid& planes) : depth(call.depth), grid(planes) {
    for (int a = 0; a < kWindowAxes; ++a) {
      sizes[a] = FastDivmod<Index>(call.axes[a].size);
    }
  }
};

}  // namespace roi_ops::cuda
