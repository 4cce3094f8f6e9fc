// The plans for non-maximum suppression.
#pragma once

#include "core/engine.h"
#include "nms/geometry.h"

namespace roi_ops::select {

// How the candidates of each image are put in order.
enum class NmsSort : int8_t { Counted, Radix };

constexpr int kMaxNmsChunk = 1024;  // candidates that are decided together, one in each thread of a block

struct CudaNmsPlan {
  NmsSort sort;
  int chunk;
  int tasks;       // that share the comparisons of a chunk; an image has as many blocks
  int buckets;     // of the hash grid of kept boxes, a power of two; 0 if there is none
  int min_hashed;  // the number of kept boxes from which the grid is searched
};

struct CpuNmsPlan {
  bool serial;
  int buckets;  // a power of two
};

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(suppress, nms, NmsCall, select::CpuNmsPlan, select::CudaNmsPlan)

}  // namespace roi_ops
