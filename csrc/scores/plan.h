// The plans for RoIScorePool.
#pragma once

#include "core/engine.h"
#include "scores/geometry.h"

namespace roi_ops::select {

// Into how many partial sums a sum of `terms` is cut, on either device.
C10_EXPORT int score_parts(int64_t terms);

// What adds up one partial sum on CUDA.
enum class ScoreThreads : int8_t { Thread, QuarterWarp, Warp, Block, Classes };

constexpr int kMaxClassThreads = 1024;

struct CudaScoresPlan {
  ScoreThreads threads;
  PerAxis<int> block;  // for Classes: the threads that share a sum, and the sums
};

constexpr int kMaxTaskClasses = 128;

// A task sums one part of some neighbouring classes of one image.
struct CpuScoresPlan {
  bool serial;
  int task_classes;
  int64_t grain;                   // the tasks that are worth a thread
  bool by_class[kMaxScoreInputs];  // whether vectors run across the classes of an input, rather than along its rows
};

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(sum_scores, sum, ScoreSums, select::CpuScoresPlan, select::CudaScoresPlan)

}  // namespace roi_ops
