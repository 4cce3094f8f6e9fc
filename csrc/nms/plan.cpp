#include "nms/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// One launch can sort by comparing all pairs of scores. Up to this many pairs, that beats the launches of a radix sort.
constexpr double kMaxCountedPairs = 3e8;

// A task compares a chunk with this many kept boxes in the time that it takes to search the hash grid.
constexpr int kMinHashedPerTask = 128;
// One image may have all the work, so an image of many chunks gets some blocks however many others there are.
constexpr int kManyChunks = 16;
constexpr int kMinTasksOfLongImage = 8;

// On the CPU, where a bucket has room for whole vectors of boxes.
constexpr int kCandidatesPerBucket = 8;

}  // namespace

CudaNmsPlan cuda_nms(const NmsCall& call, c10::ScalarType /*dtype*/, const CudaFacts& device, Choices& choices) {
  const int count = call.boxes.count;
  const int chunk = std::min(ceil_div(count, kWarp) * kWarp, kMaxNmsChunk);
  // A chunk is compared with itself and with the boxes kept so far. Those rivals are shared out among the blocks.
  const int rivals = chunk + (count > chunk ? std::min(call.max_kept, count) : 0);
  const int least_tasks = count > kManyChunks * chunk ? kMinTasksOfLongImage : 1;
  const int tasks = std::clamp(device.multiprocessors / call.images, least_tasks, ceil_div(rivals, kWarp));
  const double padded = std::max(count, kWarp * kWarp / 2);  // what a block compares at once
  const bool few = call.images * padded * std::max(count, kWarp) <= kMaxCountedPairs;
  const auto sort = choices.pick<NmsSort>({
      {NmsSort::Counted, "counted", !call.double_scores, few, "there are few candidates"},
      {NmsSort::Radix, "radix", true, true, "there are many candidates, or the scores are float64"},
  });
  const int most_kept = rivals - chunk;
  const bool many_kept = most_kept > 2 * kMinHashedPerTask * tasks;
  const bool hashes = choices.enable("grid", most_kept > 0, many_kept);
  return {sort, chunk, tasks, hashes ? power_of_two_from(int64_t{2} * most_kept, kMaxCount) : 0,
          many_kept ? kMinHashedPerTask * tasks : 0};
}

CpuNmsPlan cpu_nms(const NmsCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/, Choices& choices) {
  choices.record("grid");
  const int most_kept = std::min(call.boxes.count, call.max_kept);
  const int64_t candidates = int64_t{call.images} * call.boxes.count;
  return {is_serial(4 * candidates, int64_t{call.images} * call.max_kept),
          power_of_two_from(most_kept / kCandidatesPerBucket, kMaxCount)};
}

}  // namespace roi_ops::select
