#include "regions/engines.h"

namespace roi_ops::select {

PlainPlan cpu_curves(const CurveCall& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  choices.record("columns");
  return {is_serial(0, call.columns() * call.sampling.bins.y)};
}

PlainPlan cuda_curves(const CurveCall&, c10::ScalarType, const CudaFacts&, Choices& choices) {
  choices.record("columns");
  return {};
}

TurnPlan cpu_turn(const TurnCall& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  constexpr int kValues = 4096;  // two buffers of this size stay in the L1 cache
  constexpr int kChannels = 64;
  choices.record("shifts");
  // A piece holds whole groups of orientations.
  const int count = call.orientations.count;
  const int channels = ceil_div(std::min(kChannels, call.channels), count) * count;
  return {is_serial(0, int64_t{call.boxes.count} * call.channels * call.bins), channels,
          std::clamp(kValues / channels, 1, call.bins)};
}

PlainPlan cuda_turn(const TurnCall&, c10::ScalarType, const CudaFacts&, Choices& choices) {
  choices.record("shifts");
  return {};
}

}  // namespace roi_ops::select
