// The plans for non-maximum suppression.
#pragma once

#include "core/facts.h"
#include "nms/geometry.h"

namespace roi_ops::select {

// How the candidates of each image are put in order.
enum class NmsSort : int8_t { Counted, Radix, Count };

constexpr int kMaxNmsChunk = 1024;  // candidates that are decided together, one in each thread of a block

struct CudaNmsPlan {
  NmsSort sort;
  const char* reason;
  int chunk;
  int tasks;  // that share the comparisons of a chunk; an image has as many blocks
};

CudaNmsPlan cuda_nms(const NmsCall& call, c10::ScalarType dtype, const CudaFacts& device);

struct CpuNmsPlan {
  bool serial;
  const char* reason;
  int buckets;  // a power of two
};

CpuNmsPlan cpu_nms(const NmsCall& call, c10::ScalarType dtype, const CpuFacts& cpu);

}  // namespace roi_ops::select
