// Blocked summation, which keeps a long float32 sum accurate.
//
// Adding n equal terms one by one can be wrong by 2e-8 * n of the sum. So terms are added in short blocks, and the
// blocks in float64. A sum that ends within its first block only pays for counting.
#pragma once

#include <cstring>

#include "core/portable.h"

namespace roi_ops {

constexpr int kBlockTerms = 128;  // which can be wrong by 3e-6

// The totals of the finished blocks of Count sums. It is apart from BlockedSums so that on CUDA it can lie in local
// memory, and leave the registers to the common path.
template <int Count>
struct BlockTotals {
  double values[Count];
};

// Counts the terms of sums of type T. The caller holds the block in progress, as numbers or as vectors of them.
template <class T, int Count>
class BlockedSums {
 public:
  using Totals = BlockTotals<Count>;

  ROI_OPS_INLINE explicit BlockedSums(Totals& totals) : totals_(totals) {}

  ROI_OPS_INLINE void restart() { terms_ = 0; }

  // Call it after adding `terms` to each of the sums. It clears them when their block is full.
  template <class V>
  ROI_OPS_INLINE void count(V* sums, int terms = 1) {
    const bool first_block = terms_ >= 0;
    terms_ += terms;
    if (ROI_OPS_RARELY((terms_ & ~kLaterBlock) >= kBlockTerms)) {
      double* totals = in_memory();
      T block[Count];
      memcpy(block, sums, sizeof(block));
      ROI_OPS_UNROLL
      for (int k = 0; k < Count; ++k) {
        totals[k] = (first_block ? 0 : totals[k]) + block[k];
        block[k] = 0;
      }
      memcpy(static_cast<void*>(sums), block, sizeof(block));
      terms_ = kLaterBlock;
    }
  }

  // Leaves the whole sums in `sums`.
  template <class V>
  ROI_OPS_INLINE void finish(V* sums) const {
    if (ROI_OPS_RARELY(terms_ < 0)) {
      double* totals = in_memory();
      T block[Count];
      memcpy(block, sums, sizeof(block));
      ROI_OPS_UNROLL
      for (int k = 0; k < Count; ++k) {
        block[k] = static_cast<T>(totals[k] + block[k]);
      }
      memcpy(static_cast<void*>(sums), block, sizeof(block));
    }
  }

 private:
  static constexpr int kLaterBlock = INT32_MIN;  // the sign bit of `terms_`, which saves a register

  // Hiding the pointer from the compiler keeps the totals in local memory.
  ROI_OPS_INLINE double* in_memory() const {
    double* values = totals_.values;
#ifdef __CUDA_ARCH__
    asm volatile("" : "+l"(values));
#endif
    return values;
  }

  Totals& totals_;
  int terms_ = 0;  // in the block in progress
};

// Stands in for BlockedSums where sums are known to be short.
struct ShortSums {
  template <class V>
  ROI_OPS_INLINE void count(V* /*sums*/, int /*terms*/ = 1) {}
};

}  // namespace roi_ops
