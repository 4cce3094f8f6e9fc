#include "regions/plan/turn.h"

#include "core/serial.h"

namespace roi_ops::select {
namespace {

// Two buffers of so many values stay in the L1 cache.
constexpr int kTurnedValues = 4096;
constexpr int kTurnedChannels = 64;
constexpr int kSliceChannels = 128;
constexpr int kVectorChannels = 4;

}  // namespace

// Whole slices of the CUDA kernel if they fit, or else whole vectors, which also keep each batch aligned.
int turned_batch(int channels, int64_t fit) {
  const int unit = fit >= kSliceChannels ? kSliceChannels : fit >= kVectorChannels ? kVectorChannels : 1;
  return fit >= channels ? channels : even_piece(channels, static_cast<int>(fit), unit);
}

// A piece holds whole groups.
TurnPlan cpu_turn(const TurnCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  const int count = call.orientations.count;
  const int channels = ceil_div(std::min(kTurnedChannels, call.channels.size()), count) * count;
  return {"it has one kernel", is_serial(0, int64_t{call.boxes.count} * call.channels.size() * call.bins), channels,
          std::clamp(kTurnedValues / channels, 1, call.bins)};
}

TurnPlan cuda_turn(const TurnCall& /*call*/, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  return {"it has one kernel", false, kTurnSide, kTurnSide};
}

}  // namespace roi_ops::select
