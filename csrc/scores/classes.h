#pragma once

#include "scores/plan.h"

namespace roi_ops::cuda {

template <class S, class T>
ROI_OPS_INLINE void store_piece(const ScoreSums& sums, int64_t piece, T total) {
  if (sums.final) {
    static_cast<S*>(sums.pieces)[piece] = static_cast<S>(total);
  } else {
    static_cast<T*>(sums.pieces)[piece] = total;
  }
}

void sum_across_classes(const ScoreSums& sums, const select::CudaScoresPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
