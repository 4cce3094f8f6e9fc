#include "scores/plan.h"

#include <algorithm>

#include "core/serial.h"

namespace roi_ops::select {
namespace {

constexpr int64_t kTermsPerPart = 1 << 14;  // longer sums are cut up, so that a few of them still fill the device
constexpr int64_t kMaxScoreParts = 1 << 16;
// Finding a sum costs each thread as much as adding some fifty terms, so short sums get few threads.
constexpr int64_t kMaxThreadTerms = 64;
constexpr int64_t kMaxQuarterWarpTerms = 512;
constexpr int64_t kMaxWarpTerms = 32 * kWarp;  // a warp takes two rounds of float32 loads at most
// Where threads run across classes. Few sums get narrow blocks, of one 32-byte sector, so that there are more of them.
constexpr int kMinClassLanes = 8;
constexpr int64_t kEnoughClassBlocks = 128;
constexpr int kMinClassThreads = 128;
constexpr int kMinThreadTerms = 8;
constexpr int64_t kScoreOverheadTerms = 16;  // what starting a sum costs the CPU
constexpr int64_t kScoreTasksPerThread = 8;

}  // namespace

int score_parts(int64_t terms) {
  return static_cast<int>(std::clamp<int64_t>(terms / kTermsPerPart, 1, kMaxScoreParts));
}

CudaScoresPlan cuda_scores(const ScoreSums& sums, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  const auto lies_together = [](const ScoreInput& input) { return input.channel_stride == 1; };
  const bool across_classes = sums.classes >= kMinClassLanes && sums.terms > 1 &&
                              std::all_of(sums.inputs, sums.inputs + sums.input_count, lies_together);
  if (across_classes) {
    const int64_t count = sums.images * sums.classes * sums.parts;
    const int lanes = count < kWarp * kEnoughClassBlocks ? kMinClassLanes : kWarp;
    const int sharers =
        power_of_two_from(std::min(sums.terms / kMinThreadTerms, kResidentThreads / count), kMaxClassThreads / lanes);
    return {ScoreThreads::Classes,
            "the classes of a score lie together",
            {sharers, std::max(lanes, kMinClassThreads / sharers)}};
  }
  const bool short_sums = sums.terms <= kMaxThreadTerms;
  if (short_sums) {
    return {ScoreThreads::Thread, "the sums are very short"};
  }
  if (sums.terms <= kMaxQuarterWarpTerms) {
    return {ScoreThreads::QuarterWarp, "a warp would spend longer finding a sum than adding it"};
  }
  const bool medium_sums = sums.terms <= kMaxWarpTerms;
  if (medium_sums) {
    return {ScoreThreads::Warp, "a sum has too few terms to occupy a block"};
  }
  return {ScoreThreads::Block, "the sums are long"};
}

CpuScoresPlan cpu_scores(const ScoreSums& sums, c10::ScalarType dtype, const CpuFacts& cpu) {
  const int64_t partial_sums = sums.images * sums.classes * sums.parts;
  CpuScoresPlan plan = {is_serial(partial_sums * sums.terms, partial_sums)};
  for (int index = 0; index < sums.input_count; ++index) {
    plan.by_class[index] = sums.inputs[index].channel_stride == 1 && sums.classes >= cpu.lanes(dtype);
    plan.any_by_class = plan.any_by_class || plan.by_class[index];
  }
  plan.reason = plan.any_by_class ? "the classes of a score lie together" : "the classes lie apart, or are few";
  const int64_t sums_per_thread = kGrain / std::clamp(sums.terms, kScoreOverheadTerms, kGrain);
  // A task reads its classes of each input in one sweep, and long sweeps suit the prefetcher.
  const int64_t shared_evenly = std::max(sums_per_thread, partial_sums / (kScoreTasksPerThread * cpu.threads));
  const int64_t most_classes = plan.any_by_class ? kMaxTaskClasses : std::min<int64_t>(shared_evenly, kMaxTaskClasses);
  plan.task_classes = static_cast<int>(ceil_div(sums.classes, ceil_div(sums.classes, most_classes)));
  plan.grain = ceil_div<int64_t>(sums_per_thread, plan.task_classes);
  return plan;
}

}  // namespace roi_ops::select
