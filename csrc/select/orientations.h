// The plans for turning orientation channels.
#pragma once

#include "geometry/orientations.h"
#include "select/facts.h"

namespace roi_ops::select {

constexpr int kTurnThreads = 256;
constexpr int kTurnedPerThread = 8;  // loads in flight, which hide the latency of finding a box's turn

struct TurnPlan {
  const char* reason;
  bool serial;
  int64_t blocks_per_box;
};

TurnPlan cpu_turn(const TurnCall& call, c10::ScalarType dtype, const CpuFacts& cpu);
TurnPlan cuda_turn(const TurnCall& call, c10::ScalarType dtype, const CudaFacts& device);

}  // namespace roi_ops::select
