// The plans for RoIScorePool.
#pragma once

#include "core/facts.h"
#include "scores/geometry.h"

namespace roi_ops::select {

// Into how many partial sums a sum of `terms` is cut, on either device.
int score_parts(int64_t terms);

// What adds up one partial sum on CUDA.
enum class ScoreThreads : int8_t { Thread, QuarterWarp, Warp, Block, Classes, Count };

constexpr int kMaxClassThreads = 1024;

struct CudaScoresPlan {
  ScoreThreads threads;
  const char* reason;
  PerAxis<int> block;  // for Classes: the threads that share a sum, and the sums
};

CudaScoresPlan cuda_scores(const ScoreSums& sums, c10::ScalarType dtype, const CudaFacts& device);

constexpr int kMaxTaskClasses = 128;

// A task sums one part of some neighbouring classes of one image.
struct CpuScoresPlan {
  bool serial;
  int task_classes;
  int64_t grain;                   // the tasks that are worth a thread
  bool by_class[kMaxScoreInputs];  // whether vectors run across the classes of an input, rather than along its rows
  bool any_by_class;
  const char* reason;
};

CpuScoresPlan cpu_scores(const ScoreSums& sums, c10::ScalarType dtype, const CpuFacts& cpu);

}  // namespace roi_ops::select
