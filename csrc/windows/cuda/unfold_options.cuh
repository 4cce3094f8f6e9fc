// What the kernels of unfold do to a tap besides copying it.
#pragma once

#include "windows/cuda/indexing.cuh"
#include "windows/geometry/totals.h"

namespace roi_ops::cuda {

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

template <class Options>
constexpr bool kIsWeighted = std::is_same_v<Options, Weighting<int>> || std::is_same_v<Options, Weighting<int64_t>>;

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
      total = load_pack<1, Cache::L1>(static_cast<const T*>(call.totals) + total_offset)[0];
    }
  }

  __device__ T factor() const { return share_of(weight, total); }
};

// A factor of 0 hides a NaN.
template <class S>
__device__ __forceinline__ Compute<S> weighted(S value, Compute<S> factor, bool inside) {
  return inside && factor != 0 ? widened(value) * factor : 0;
}

}  // namespace roi_ops::cuda
