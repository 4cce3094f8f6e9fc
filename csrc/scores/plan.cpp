#include "scores/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int64_t kTermsPerPart = 1 << 14;  // longer sums are cut up, so that a few of them still fill the device
constexpr int64_t kMaxScoreParts = 1 << 16;
// Finding a sum costs each thread as much as adding some fifty terms, so short sums get few threads.
constexpr int64_t kMaxThreadTerms = 64;
constexpr int64_t kMaxQuarterWarpTerms = 512;
constexpr int64_t kMaxWarpTerms = 32 * kWarp;  // a warp takes two rounds of float32 loads at most
// Where neighbouring threads take neighbouring classes, a block takes 32 of them. If that leaves fewer blocks than
// multiprocessors, it takes only as many as fill a 32-byte sector.
constexpr int kMinClassLanes = 8;
constexpr int kMinClassThreads = 128;
constexpr int kMinThreadTerms = 8;
constexpr int64_t kScoreOverheadTerms = 16;  // starting a sum costs the CPU as much as adding this many terms
constexpr int64_t kScoreTasksPerThread = 8;

}  // namespace

int score_parts(int64_t terms) {
  return static_cast<int>(std::clamp<int64_t>(terms / kTermsPerPart, 1, kMaxScoreParts));
}

CudaScoresPlan cuda_sum(const ScoreSums& sums, c10::ScalarType, const CudaFacts& device, Choices& choices) {
  const bool together = std::all_of(sums.inputs, sums.inputs + sums.input_count,
                                    [](const ScoreInput& input) { return input.channel_stride == 1; });
  const auto threads = choices.pick<ScoreThreads>({
      {ScoreThreads::Classes, "classes", together && sums.terms > 1, sums.classes >= kMinClassLanes,
       "the classes of a score lie together"},
      {ScoreThreads::Thread, "thread", true, sums.terms <= kMaxThreadTerms, "the sums are very short"},
      {ScoreThreads::QuarterWarp, "quarter_warp", true, sums.terms <= kMaxQuarterWarpTerms,
       "a warp would spend longer finding a sum than adding it"},
      {ScoreThreads::Warp, "warp", true, sums.terms <= kMaxWarpTerms, "a sum has too few terms to occupy a block"},
      {ScoreThreads::Block, "block", true, true, "the sums are long"},
  });
  const int64_t count = sums.images * sums.classes * sums.parts;
  const int lanes = count < device.to_fill(kWarp) ? kMinClassLanes : kWarp;
  const int sharers = power_of_two_from(std::min(sums.terms / kMinThreadTerms, device.resident_threads() / count),
                                        kMaxClassThreads / lanes);
  return {threads, {sharers, std::max(lanes, kMinClassThreads / sharers)}};
}

CpuScoresPlan cpu_sum(const ScoreSums& sums, c10::ScalarType dtype, const CpuFacts& cpu, Choices& choices) {
  const auto has_vectors = [&](const ScoreInput& input) {
    return input.channel_stride == 1 && sums.classes >= cpu.lanes(dtype);
  };
  const bool by_class = choices.pick<bool>({
      {true, "classes", std::any_of(sums.inputs, sums.inputs + sums.input_count, has_vectors), true,
       "the classes of a score lie together"},
      {false, "rows", true, true, "the classes lie apart, or are few"},
  });
  const int64_t partial_sums = sums.images * sums.classes * sums.parts;
  CpuScoresPlan plan = {is_serial(partial_sums * sums.terms, partial_sums)};
  for (int index = 0; index < sums.input_count; ++index) {
    plan.by_class[index] = by_class && has_vectors(sums.inputs[index]);
  }
  const int64_t sums_per_thread = kGrain / std::clamp(sums.terms, kScoreOverheadTerms, kGrain);
  // A task reads its classes of each input in one sweep, and long sweeps suit the prefetcher.
  const int64_t shared_evenly = std::max(sums_per_thread, partial_sums / (kScoreTasksPerThread * cpu.threads));
  const int64_t most_classes = by_class ? kMaxTaskClasses : std::min<int64_t>(shared_evenly, kMaxTaskClasses);
  plan.task_classes = static_cast<int>(ceil_div(sums.classes, ceil_div(sums.classes, most_classes)));
  plan.grain = ceil_div<int64_t>(sums_per_thread, plan.task_classes);
  return plan;
}

}  // namespace roi_ops::select
