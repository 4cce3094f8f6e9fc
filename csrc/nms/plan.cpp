#include "nms/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// One launch can sort by comparing all pairs of scores. Up to this many pairs, that beats the launches of a radix sort.
constexpr double kMaxCountedPairs = 3e8;

constexpr int kCandidatesPerBucket = 16;
constexpr int kMaxBuckets = 1 << 16;

}  // namespace

CudaNmsPlan cuda_nms(const NmsCall& call, c10::ScalarType /*dtype*/, const CudaFacts& device, Choices& choices) {
  const int count = call.boxes.count;
  const int chunk = std::min(ceil_div(count, kWarp) * kWarp, kMaxNmsChunk);
  // A chunk is compared with itself and with the boxes kept so far. Those rivals are shared out among the blocks.
  const int rivals = chunk + (count > chunk ? std::min(call.max_kept, count) : 0);
  const int tasks = std::clamp(device.multiprocessors / call.images, 1, ceil_div(rivals, kWarp));
  const double padded = std::max(count, kWarp * kWarp / 2);  // what a block compares at once
  const bool few = call.images * padded * std::max(count, kWarp) <= kMaxCountedPairs;
  const auto sort = choices.pick<NmsSort>({
      {NmsSort::Counted, "counted", !call.double_scores, few, "there are few candidates"},
      {NmsSort::Radix, "radix", true, true, "there are many candidates, or the scores are float64"},
  });
  return {sort, chunk, tasks};
}

CpuNmsPlan cpu_nms(const NmsCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/, Choices& choices) {
  choices.record("stripes");
  const int64_t candidates = int64_t{call.images} * call.boxes.count;
  return {is_serial(4 * candidates, int64_t{call.images} * call.max_kept),
          power_of_two_from(std::min(call.boxes.count, call.max_kept) / kCandidatesPerBucket, kMaxBuckets)};
}

}  // namespace roi_ops::select
