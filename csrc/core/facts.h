// What a planner knows of the device, and the arithmetic that planners share.
//
// A planner is plain host C++. It takes a call, its dtype and these facts, and returns a plan: a kernel variant and its
// tiling. The kernels only follow plans. docs/kernels.md lists the variants.
#pragma once

#include <c10/macros/Export.h>
#include <c10/util/llvmMathExtras.h>

#include <limits>
#include <string>

#include "core/dtype.h"
#include "core/portable.h"

namespace roi_ops {

// Raises Python's ValueError. The binding defines it.
[[noreturn]] C10_EXPORT void refuse(const std::string& message);

namespace select {

struct CpuFacts {
  int float_lanes;  // in a vector of the instruction set in use
  int double_lanes;
  int64_t threads;
  int64_t cache_bytes;  // of a core's L2

  int lanes(c10::ScalarType dtype) const { return dtype == c10::kDouble ? double_lanes : float_lanes; }
};

struct CudaFacts {
  // Rounded down to a multiple of 8. Sizes are mostly powers of two, and 128 blocks should count as filling 132.
  int multiprocessors;
  int threads_per_multiprocessor;
  int max_shared_bytes;  // that one block may ask for

  int64_t resident_threads() const { return int64_t{multiprocessors} * threads_per_multiprocessor; }
  // The blocks or warps that give each multiprocessor `each`.
  int to_fill(int each) const { return multiprocessors * each; }
};

constexpr int kWarp = 32;
constexpr int kPackBytes = 16;  // the widest load and store of CUDA

// The elements that are worth a CPU thread, as in torch.
constexpr int64_t kGrain = 32768;

// For a small call, waking threads would cost more than they save. Nor may it start OpenMP's threads where torch's own
// small operators would not, since torch would then hang in a process that is forked afterwards.
inline bool is_serial(int64_t input_elements, int64_t result_elements) {
  return greater(input_elements, result_elements) <= kGrain;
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

// Cuts `total` into as few equal pieces of at most `most` as possible, and returns their size.
inline int even_piece(int total, int most) {
  return ceil_div(total, ceil_div(total, greater(most, 1)));
}

// `least` rounded up to a power of two, but no more than `most`.
inline int power_of_two_from(int64_t least, int most) {
  return static_cast<int>(lesser<uint64_t>(c10::llvm::PowerOf2Ceil(greater<int64_t>(least, 1)), most));
}

// A block count as a one-dimensional CUDA grid.
inline unsigned grid_of(int64_t blocks) {
  if (blocks > std::numeric_limits<int>::max()) {
    refuse("roi_ops: the input needs " + std::to_string(blocks) +
           " CUDA blocks, more than one launch holds; split the batch");
  }
  return static_cast<unsigned>(blocks);
}

}  // namespace select
}  // namespace roi_ops
