// What the kernels of fold share.
#pragma once

#include "windows/cuda/indexing.cuh"
#include "windows/geometry/types.h"

namespace roi_ops::cuda {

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

template <class S, bool InFloat64>
using FoldSum = std::conditional_t<InFloat64, double, WindowSum<S>>;

// Calls body(call in the plan's index type, first axis in use, whether sums are in float64).
template <class S, class Body>
void with_fold_variant(const Windows<int64_t>& call, const select::CudaWindowsPlan& plan, const Body& body) {
  if constexpr (std::is_same_v<WindowSum<S>, float>) {
    if (plan.in_float64) {
      return body(call, std::integral_constant<int, 0>{}, std::true_type{});
    }
  }
  with_indexing(call, plan,
                [&](const auto& indexed, auto first_axis) { body(indexed, first_axis, std::false_type{}); });
}

// For padding other than zeros.
void fold_with_padding(const Windows<int64_t>& call, const select::CudaWindowsPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
