#include "select/scores.h"

#include <algorithm>

#include "select/cpu_threads.h"

namespace roi_ops::select {
namespace {

constexpr int64_t kTermsPerPart = 1 << 14;  // longer sums are cut up, so that a few of them still fill the device
constexpr int64_t kMaxScoreParts = 1 << 16;
constexpr int64_t kMaxThreadTerms = kWarp;     // a warp would have idle lanes
constexpr int64_t kMaxWarpTerms = 32 * kWarp;  // a warp takes two rounds of float32 loads at most
constexpr int64_t kScoreOverheadTerms = 16;    // what starting a sum costs the CPU

}  // namespace

int score_parts(int64_t terms) {
  return static_cast<int>(std::clamp<int64_t>(terms / kTermsPerPart, 1, kMaxScoreParts));
}

CudaScoresPlan cuda_scores(const ScoreSums& sums, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  const bool short_sums = sums.terms <= kMaxThreadTerms;
  if (short_sums) {
    return {ScoreThreads::Thread, "a sum has fewer terms than a warp can load at once"};
  }
  const bool medium_sums = sums.terms <= kMaxWarpTerms;
  if (medium_sums) {
    return {ScoreThreads::Warp, "a sum has too few terms to occupy a block"};
  }
  return {ScoreThreads::Block, "the sums are long"};
}

CpuScoresPlan cpu_scores(const ScoreSums& sums, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  const int64_t partial_sums = sums.images * sums.classes * sums.parts;
  return {is_serial(partial_sums * sums.terms, partial_sums),
          kGrain / std::clamp(sums.terms, kScoreOverheadTerms, kGrain), "there is one kernel"};
}

}  // namespace roi_ops::select
