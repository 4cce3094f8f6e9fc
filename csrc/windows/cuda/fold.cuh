// What the kernels of fold share.
#pragma once

#include "windows/cuda/indexing.cuh"
#include "windows/geometry/types.h"

namespace roi_ops::cuda {

using select::FoldSums;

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

template <FoldSums Sums>
using FoldVariant = std::integral_constant<FoldSums, Sums>;

template <class S, FoldSums Sums>
using FoldSum = std::conditional_t<Sums == FoldSums::Float64, double, WindowSum<S>>;

// Calls body(call in the plan's index type, first axis in use, FoldVariant).
template <class S, class Body>
void with_fold_variant(const Windows<int64_t>& call, const select::CudaFoldPlan& plan, const Body& body) {
  if constexpr (std::is_same_v<WindowSum<S>, float>) {
    if (plan.variant == FoldSums::Float64) {
      return body(call, std::integral_constant<int, 0>{}, FoldVariant<FoldSums::Float64>{});
    }
  }
  with_indexing(call, plan, [&](const auto& indexed, auto first_axis) {
    if constexpr (first_axis == 1) {
      if (plan.variant == FoldSums::Single) {
        return body(indexed, first_axis, FoldVariant<FoldSums::Single>{});
      }
    }
    body(indexed, first_axis, FoldVariant<FoldSums::Dense>{});
  });
}

// For padding other than zeros: of all pixels, or of those that it repeats.
void fold_with_padding(const Windows<int64_t>& call, const select::CudaFoldPlan& plan, c10::ScalarType dtype);
void fold_edges(const Windows<int64_t>& call, const select::CudaFoldPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
