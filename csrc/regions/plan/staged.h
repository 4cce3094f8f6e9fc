// The plan for the backward kernel that stages the incoming gradient in shared memory (regions/cuda/backward/staged).
#pragma once

#include "core/facts.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::select {

constexpr int kStagedWarps = 4;  // that sum; one more feeds them
constexpr PerAxis<int> kStagedTile = {8, 4 * kStagedWarps};
constexpr int kStagedChannels = 2 * kWarp;

// A stage of the ring buffer holds a patch, which is some whole rows of a box's bins.
constexpr int kStagedRunBytes = 256;  // for the bins of one channel, unless the box is copied whole
constexpr int kMaxPatchBinRows = 16;
constexpr int kMaxStages = 8;
constexpr int kStageHeaderBytes = 576;
constexpr int kStagedFixedBytes = 17024;  // of a block's shared memory, beside its stages

// How the incoming gradient of a patch lies in its stage.
enum class Staging : int8_t {
  // The whole box, as it lies. Its bins are odd in number, so lanes that read across channels do not share a bank.
  WholeBoxes,
  // The same, followed by the argmax. Each sample has weights of its own, as if it were a bin.
  WithArgmax,
  // A run of bytes for each channel, from the aligned vector that holds the first bin. Padding staggers the runs.
  Runs,
  ChannelsLast,
};

constexpr int kStagedMaxRatio = 2;  // the one sampling ratio that max mode is built for

struct StagedTiling {
  Staging staging;
  PerAxis<int> weighted;  // the rows and columns of a box that have weights: its bins, or in max mode its samples
  bool slices_fastest;    // in the order of tasks
  int patch_rows;
  int stages;
  int stage_bytes;
  int gradient_offset;  // in a stage
  PerAxis<int> tiles;   // of the largest map
};

}  // namespace roi_ops::select
