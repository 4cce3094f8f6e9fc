// RoIScorePool on the CPU: a task adds up pieces of sums, with vectors along each row or across classes.
#include <algorithm>

#include "core/blocked_sum.h"
#include "core/cpu/threads.h"
#include "core/cpu/vector.h"
#include "scores/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

constexpr int kVectors = 4;
constexpr int kClassVectors = 12;  // of the 16 registers that AVX2 has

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

// Here and in add_classes, `count` neighbouring classes have shares of the same shape, of which `share` is the first.
template <class S>
void add_rows(const ScoreInput& input, ScoreShare share, int count, double* totals) {
  constexpr int64_t kBlock = int64_t{kBlockTerms} * kVectors * kLanes<Compute<S>>;
  const S* data = static_cast<const S*>(input.data) + share.offset;
  const int64_t channel_stride = input.channel_stride;
  int64_t step = input.step;
  if (share.length < kLanes<Compute<S>> && share.rows > share.length) {
    std::swap(share.rows, share.length);
    std::swap(share.row_stride, step);
  }
  for (int64_t row = 0; row < share.rows; ++row) {
    for (int64_t first = 0; first < share.length; first += kBlock) {
      const S* values = data + row * share.row_stride + first * step;
      const int64_t length = std::min(kBlock, share.length - first);
      for (int k = 0; k < count; ++k, values += channel_stride) {
        totals[k] += step == 1 ? sum_row(values, length) : sum_strided_row(values, length, step);
      }
    }
  }
}

// Sums up to Vectors vectors of classes in one pass, since a second one for a few more would wait on each addition. A
// ragged last vector overlaps the classes before it.
template <int Vectors, class S, class T>
void sum_classes(const S* values, int64_t length, int64_t step, int count, T* result) {
  if constexpr (Vectors > 1) {
    if (count <= (Vectors - 1) * kLanes<T>) {
      return sum_classes<Vectors - 1>(values, length, step, count, result);
    }
  }
  const int last = std::min(count, Vectors * kLanes<T>) - kLanes<T>;
  const auto lane = [last](int k) { return k == Vectors - 1 ? last : k * kLanes<T>; };
  Vec<T> sums[Vectors];
  std::fill_n(sums, Vectors, Vec<T>(0));
  for (int64_t term = 0; term < length; ++term) {
    for (int k = 0; k < Vectors; ++k) {
      sums[k] = sums[k] + load_lanes(values + term * step + lane(k));
    }
  }
  for (int k = 0; k < Vectors; ++k) {
    store_lanes(result + lane(k), sums[k]);
  }
}

template <class S, class T = Compute<S>>
void add_classes(const ScoreInput& input, ScoreShare share, int count, double* totals) {
  const S* data = static_cast<const S*>(input.data) + share.offset;
  int64_t step = input.step;
  if (share.rows > share.length) {
    std::swap(share.rows, share.length);
    std::swap(share.row_stride, step);
  }
  constexpr int64_t kBlock = kBlockTerms / 4;  // whose cache lines stay in L1 from one group of vectors to the next
  T block[select::kMaxTaskClasses];
  for (int64_t row = 0; row < share.rows; ++row) {
    for (int64_t first = 0; first < share.length; first += kBlock) {
      const S* values = data + row * share.row_stride + first * step;
      const int64_t length = std::min(kBlock, share.length - first);
      for (int lane = 0; lane < count; lane += kClassVectors * kLanes<T>) {
        sum_classes<kClassVectors>(values + lane, length, step, count - lane, block + lane);
      }
      std::transform(totals, totals + count, block, totals, std::plus<>());
    }
  }
}

template <class S, class T = Compute<S>>
void sum_task(const ScoreSums& sums, const select::CpuScoresPlan& plan, int64_t image, int part, int64_t first_class) {
  const int64_t end_class = std::min(first_class + plan.task_classes, sums.classes);
  double totals[select::kMaxTaskClasses];
  std::fill_n(totals, end_class - first_class, 0.0);
  for (int index = 0; index < sums.input_count; ++index) {
    const ScoreInput& input = sums.inputs[index];
    // The classes before this one have a channel more than the rest.
    const int64_t middle = std::clamp(input.channels % sums.classes, first_class, end_class);
    for (const auto& [begin, end] : {std::pair(first_class, middle), std::pair(middle, end_class)}) {
      const auto count = static_cast<int>(end - begin);
      if (count > 0 && begin < input.channels) {
        const ScoreShare share = score_share(sums, input, image, begin, part);
        double* own = totals + (begin - first_class);
        plan.by_class[index] && count >= kLanes<T> ? add_classes<S>(input, share, count, own)
                                                   : add_rows<S>(input, share, count, own);
      }
    }
  }
  for (int64_t category = first_class; category < end_class; ++category) {
    const int64_t piece = (image * sums.classes + category) * sums.parts + part;
    store_piece<S>(sums, piece, static_cast<T>(totals[category - first_class]));
  }
}

}  // namespace

void sum_scores(const ScoreSums& sums, const select::CpuScoresPlan& plan, c10::ScalarType dtype) {
#ifdef CPU_CAPABILITY_AVX512
  AVX2::sum_scores(sums, plan, dtype);  // a plain sum waits for memory, which 256-bit loads stream faster
#else
  const int64_t groups = ceil_div<int64_t>(sums.classes, plan.task_classes);
  parallel_for(sums.images * groups * sums.parts, plan.grain, [&](int64_t begin, int64_t end) {
    with_float_type(dtype, [&](auto stored) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t group = task / sums.parts;
        sum_task<decltype(stored)>(sums, plan, group / groups, static_cast<int>(task % sums.parts),
                                   group % groups * plan.task_classes);
      }
    });
  });
#endif
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
