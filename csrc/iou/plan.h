// The plans for box IoU.
#pragma once

#include "core/facts.h"
#include "iou/geometry.h"

namespace roi_ops::select {

enum class IouKernel : int8_t { Pairwise, Aligned, Count };

constexpr int kIouThreads = 256;  // and the most rows or columns of a tile, on either device
constexpr int kMaxIouTile = 4096;

// A task computes a tile of the result. Aligned boxes count as one column.
struct IouPlan {
  IouKernel kernel;
  const char* reason;
  bool serial;
  PerAxis<int> tile;  // on CUDA, its width is a power of two
  PerAxis<int> tiles;

  int64_t tasks() const { return int64_t{tiles.y} * tiles.x; }
};

IouPlan cuda_iou(const IouCall& call, c10::ScalarType dtype, const CudaFacts& device);
IouPlan cpu_iou(const IouCall& call, c10::ScalarType dtype, const CpuFacts& cpu);

}  // namespace roi_ops::select
