// The plan for the backward kernel that stages a contiguous gradient in shared memory (regions/cuda/backward/staged).
#pragma once

#include "core/facts.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::select {

constexpr int kStagedWarps = 4;  // that sum; one more feeds them
constexpr PerAxis<int> kStagedTile = {8, 4 * kStagedWarps};
constexpr int kStagedChannels = 2 * kWarp;

// A stage of the ring buffer holds a patch, which is some whole rows of a box's bins.
constexpr int kStagedRunBytes = 256;  // for the bins of one channel, unless the box is copied whole
constexpr int kMaxPatchBinRows = 8;
constexpr int kMaxStages = 8;
constexpr int kStageHeaderBytes = 320;
constexpr int kStagedFixedBytes = 17024;  // of a block's shared memory, beside its stages

struct StagedTiling {
  bool whole_boxes;
  int patch_rows;
  int stages;
  int stage_bytes;
  int gradient_offset;  // in a stage
  PerAxis<int> tiles;   // of the largest map
};

}  // namespace roi_ops::select
