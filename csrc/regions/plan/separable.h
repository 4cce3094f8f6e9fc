// The plan for the backward kernel in which each lane takes a column of pixels (regions/cuda/backward/separable).
#pragma once

#include "regions/plan/tile_lists.h"

namespace roi_ops::select {

constexpr PerAxis<int> kSeparableTile = {8, kWarp};  // of a warp
constexpr int kSeparableChannels = 4;                // of a block, unless there is only one
constexpr int kMaxSeparableWarps = 4;
constexpr int kSeparableWarpBytes = 4160;
constexpr int kQueuedBoxBytes = 64;

struct SeparableTiling {
  c10::ScalarType dtype;
  // All are powers of two.
  PerAxis<int> tiles;  // of a block
  int splits;          // warps that share the work of a tile: one, or all of the block
};

struct SeparablePlan {
  TileListPlan lists;  // its grid is that of the blocks; it has no capacity unless the boxes are binned
  SeparableTiling tiling;
  unsigned blocks;
  int threads;
  int shared_bytes;
};

// Whether the kernel is built for the call's bins and dtype, and its 32-bit offsets hold them.
bool can_separate(const Pooling& pooling, c10::ScalarType dtype);

SeparablePlan plan_separable(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device,
                             int64_t spare_bytes, Choices& choices);

}  // namespace roi_ops::select
