// RoIScorePool on the CPU: a task adds up pieces of sums, with vectors along each row.
#include <algorithm>

#include "common/blocked_sum.h"
#include "cpu/common/entry_points.h"
#include "cpu/common/vector.h"
#include "cpu/threads.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

constexpr int kVectors = 4;

template <class S, class T = Compute<S>>
T sum_row(const S* row, int64_t length) {
  constexpr int64_t kStep = kLanes<T>;
  T total = 0;
  int64_t k = 0;
  if (length >= kStep) {
    Vec<T> sums[kVectors] = {Vec<T>(0), Vec<T>(0), Vec<T>(0), Vec<T>(0)};
    for (; k + kVectors * kStep <= length; k += kVectors * kStep) {
      for (int v = 0; v < kVectors; ++v) {
        sums[v] = sums[v] + load_lanes(row + k + v * kStep);
      }
    }
    for (; k + kStep <= length; k += kStep) {
      sums[0] = sums[0] + load_lanes(row + k);
    }
    total =
        at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return a + b; }, sums[0] + sums[1] + (sums[2] + sums[3]));
  }
  for (; k < length; ++k) {
    total += static_cast<T>(row[k]);
  }
  return total;
}

template <class S>
double sum_strided_row(const S* row, int64_t length, int64_t step) {
  double totals[kVectors] = {};
  for (int64_t k = 0; k < length; ++k) {
    totals[k % kVectors] += static_cast<Compute<S>>(row[k * step]);
  }
  return totals[0] + totals[1] + (totals[2] + totals[3]);
}

template <class S>
double sum_share(const ScoreSums& sums, const ScoreInput& input, int64_t piece) {
  const int64_t sum = piece / sums.parts;
  const ScoreShare share =
      score_share(sums, input, sum / sums.classes, sum % sums.classes, static_cast<int>(piece % sums.parts));
  double total = 0;
  for (int64_t row = 0; share.length > 0 && row < share.rows; ++row) {
    const S* values = static_cast<const S*>(input.data) + share.offset + row * share.row_stride;
    constexpr int64_t kBlock = int64_t{kBlockTerms} * kVectors * kLanes<Compute<S>>;
    for (int64_t first = 0; first < share.length; first += kBlock) {
      const int64_t length = std::min(kBlock, share.length - first);
      total += input.step == 1 ? sum_row(values + first, length)
                               : sum_strided_row(values + first * input.step, length, input.step);
    }
  }
  return total;
}

template <class S, class T = Compute<S>>
void sum_pieces(const ScoreSums& sums, int64_t grain) {
  parallel_for(sums.images * sums.classes * sums.parts, grain, [&](int64_t begin, int64_t end) {
    // Neighbouring pieces take an input at a time, which they then read in one sweep.
    constexpr int64_t kAtOnce = 128;
    for (int64_t first = begin; first < end; first += kAtOnce) {
      const int64_t count = std::min(kAtOnce, end - first);
      double totals[kAtOnce] = {};
      for (int index = 0; index < sums.input_count; ++index) {
        for (int64_t k = 0; k < count; ++k) {
          totals[k] += sum_share<S>(sums, sums.inputs[index], first + k);
        }
      }
      for (int64_t k = 0; k < count; ++k) {
        if (sums.final) {
          static_cast<S*>(sums.pieces)[first + k] = static_cast<S>(static_cast<T>(totals[k]));
        } else {
          static_cast<T*>(sums.pieces)[first + k] = static_cast<T>(totals[k]);
        }
      }
    }
  });
}

}  // namespace

void sum_scores(const ScoreSums& sums, const select::CpuScoresPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) { sum_pieces<decltype(stored)>(sums, plan.grain); });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
