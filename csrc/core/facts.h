// What the choice of a kernel depends on besides the call itself.
//
// This folder is plain host C++. Each function takes a call, its dtype and these facts, and returns a plan: a kernel
// variant, the reason for it, and its tiling. The engines only follow plans. docs/kernels.md lists the variants.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/llvmMathExtras.h>

#include <cstdint>
#include <limits>

#include "core/portable.h"

namespace roi_ops::select {

struct CpuFacts {
  int float_lanes;  // in a vector of the instruction set in use
  int double_lanes;
  int64_t threads;
  int64_t cache_bytes;  // of a core's L2

  int lanes(c10::ScalarType dtype) const { return dtype == c10::kDouble ? double_lanes : float_lanes; }
};

struct CudaFacts {
  int max_shared_bytes;  // that one block may ask for
};

constexpr CudaFacts kH100 = {227 << 10};

constexpr int kWarp = 32;
constexpr int kPackBytes = 16;  // the widest load and store of CUDA

constexpr int64_t kResidentThreads = 1 << 18;  // about what an H100 holds

inline int element_size(c10::ScalarType dtype) {
  return static_cast<int>(c10::elementSize(dtype));
}

// Coordinates and sums are float32, or float64 for float64 features.
constexpr int compute_size(int element_size) {
  return element_size == 8 ? 8 : 4;
}

// A map of bytes pools to float32.
constexpr int pooled_size(int element_size) {
  return element_size == 1 ? 4 : element_size;
}

// The channels of a map that a thread loads at once, so that it stores 16 bytes.
constexpr int pack_channels(int element_size) {
  return kPackBytes / pooled_size(element_size);
}

// The size of equal pieces of `total` that are no larger than `most`.
inline int even_piece(int total, int most) {
  return ceil_div(total, ceil_div(total, greater(most, 1)));
}

// The same in whole units, of which a piece has at least one.
inline int even_piece(int total, int most, int unit) {
  return even_piece(ceil_div(total, unit), most / unit) * unit;
}

// The least power of two from `least` on, but no more than `most`.
inline int power_of_two_from(int64_t least, int most) {
  return static_cast<int>(lesser<uint64_t>(c10::llvm::PowerOf2Ceil(greater<int64_t>(least, 1)), most));
}

// A block count as a one-dimensional CUDA grid.
inline unsigned grid_of(int64_t blocks) {
  TORCH_CHECK_VALUE(blocks <= std::numeric_limits<int>::max(), "roi_ops: the input needs ", blocks,
                    " CUDA blocks, more than one launch holds; split the batch");
  return static_cast<unsigned>(blocks);
}

}  // namespace roi_ops::select
