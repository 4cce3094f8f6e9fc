// The plans for turning orientation channels.
#pragma once

#include "core/facts.h"
#include "regions/geometry/orientations.h"

namespace roi_ops::select {

constexpr int kTurnSide = 64;  // channels and bins of a CUDA block
constexpr int kTurnThreads = 256;

// A task or block takes a piece of one box.
struct TurnPlan {
  const char* reason;
  bool serial;
  int piece_channels;
  int piece_bins;
};

// How many of `channels` to pool at a time, if there is room for `fit`.
int turned_batch(int channels, int64_t fit);

TurnPlan cpu_turn(const TurnCall& call, c10::ScalarType dtype, const CpuFacts& cpu);
TurnPlan cuda_turn(const TurnCall& call, c10::ScalarType dtype, const CudaFacts& device);

}  // namespace roi_ops::select
