#include "nms/plan.h"

#include <algorithm>

#include "core/serial.h"

namespace roi_ops::select {
namespace {

// Comparing all pairs of scores in one launch takes as long as the launches of a radix sort at about this many.
constexpr double kMaxCountedPairs = 3e8;
constexpr int kNmsBlocks = 128;  // about one for each multiprocessor of an H100

constexpr int kCandidatesPerBucket = 16;
constexpr int kMaxBuckets = 1 << 16;

}  // namespace

CudaNmsPlan cuda_nms(const NmsCall& call, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  const int count = call.boxes.count;
  const int chunk = std::min(ceil_div(count, kWarp) * kWarp, kMaxNmsChunk);
  const int rivals = chunk + (count > chunk ? std::min(call.max_kept, count) : 0);
  const int tasks = std::clamp(kNmsBlocks / call.images, 1, ceil_div(rivals, kWarp));
  const double padded = std::max(count, kWarp * kWarp / 2);  // what a block compares at once
  if (!call.double_scores && call.images * padded * std::max(count, kWarp) <= kMaxCountedPairs) {
    return {NmsSort::Counted, "there are few candidates", chunk, tasks};
  }
  return {NmsSort::Radix, "there are many candidates, or the scores are float64", chunk, tasks};
}

CpuNmsPlan cpu_nms(const NmsCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  const int64_t candidates = int64_t{call.images} * call.boxes.count;
  return {is_serial(4 * candidates, int64_t{call.images} * call.max_kept), "it has one kernel",
          power_of_two_from(std::min(call.boxes.count, call.max_kept) / kCandidatesPerBucket, kMaxBuckets)};
}

}  // namespace roi_ops::select
