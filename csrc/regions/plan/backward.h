// The plan for the gradient of the feature maps on CUDA.
#pragma once

#include "regions/plan/map_reads.h"
#include "regions/plan/separable.h"

namespace roi_ops::select {

// Each has kernels of its own, so that its geometry costs the others no registers.
enum class BackwardBins : int8_t { Average, Max, PixelAverage, PixelMax, RotatedOr3d, Count };

// How a warp adds up the contributions to its tile.
enum class Accumulator : int8_t {
  OneChannel,        // lanes across bins
  FewChannels,       // lanes across bins, each with 16 bytes of channels
  Narrow,            // lanes across channels, one each
  Wide,              // lanes across channels, 16 bytes each
  TensorCore,        // a matrix product, for 16-bit gradients
  TensorCorePlanes,  // the same, for maps that are not channels_last
  Separable,         // lanes across the columns of a larger tile, in a kernel of its own
  Count
};

constexpr bool is_built(BackwardBins bins, Accumulator accumulator) {
  if (accumulator == Accumulator::Separable) {
    return bins != BackwardBins::Max && bins != BackwardBins::RotatedOr3d;
  }
  if (accumulator == Accumulator::Narrow) {
    return bins == BackwardBins::Average || bins == BackwardBins::PixelAverage;
  }
  return bins == BackwardBins::Average || accumulator == Accumulator::FewChannels || accumulator == Accumulator::Wide;
}

constexpr bool uses_tensor_cores(Accumulator accumulator) {
  return accumulator == Accumulator::TensorCore || accumulator == Accumulator::TensorCorePlanes;
}

struct AccumulatorShape {
  int warps;          // in a block
  int channels;       // of a slice, which a warp sums at once
  int lane_channels;  // that a lane loads together

  constexpr int lane_sums() const { return ceil_div(channels * kTilePixels, kWarp); }
};

constexpr AccumulatorShape shape_of(Accumulator accumulator, int element_size) {
  const int pack = kPackBytes / compute_size(element_size);
  switch (accumulator) {
    case Accumulator::OneChannel:
      return {4, 1, 1};
    case Accumulator::TensorCorePlanes:
      return {2, 128, kPackBytes / element_size};
    case Accumulator::FewChannels:
      return {4, pack, 1};
    case Accumulator::Narrow:
      return {1, kWarp, 1};
    case Accumulator::Wide:
      return {1, kWarp * pack, pack};
    default:
      return {1, 128, kPackBytes / element_size};
  }
}

// These depend on the boxes' values, so the kernels apply them tile by tile. One block adds up all splits of a tile in
// the end, so beyond the first their number grows only with the square root of the work.
constexpr int kMaxLinearSplits = 16;
constexpr int kMaxSplitsOfTile = 256;
constexpr int kMinBoxesPerShare = 64;  // for splits to share out boxes rather than bins; fewer differ too much in work
constexpr int kLongBoxList = 2 * kMinBoxesPerShare - 1;  // with more, the splits of a tile share out its boxes

// Where the arrays of regions/cuda/backward/gather/schedule.h lie in one allocation, in bytes.
struct ScheduleLayout {
  static constexpr int64_t kAbsent = -1;

  int64_t boxes = kAbsent;
  int64_t rows = kAbsent;
  int64_t footprints = kAbsent;
  int64_t groups = kAbsent;
  int64_t block_tiles = kAbsent;
  int64_t box_lists = kAbsent;
  int64_t splits = kAbsent;
  int64_t totals = kAbsent;
  int64_t arrivals = kAbsent;
  int64_t partial_sums = kAbsent;
  int64_t bytes = 0;  // 0 for a call without a schedule, or with lists alone
};

// How channels are shared out among the blocks of a tile.
struct Slicing {
  int per_section;
  int per_block;  // 1 or 2; the blocks of a split tile always take 1

  ROI_OPS_INLINE int blocks_per_section(int slices_in_block) const {
    return slices_in_block == 1 ? per_section : ceil_div(per_section, 2);
  }
};

struct CudaBackwardPlan {
  BackwardBins bins;
  Accumulator accumulator;
  const char* reason;
  SeparablePlan separable;
  bool copies_result;  // from contiguous planes to channels_last; the rest is for the other accumulators
  // Whether these are first copied to channels_last.
  bool copies_gradient;
  bool copies_argmax;
  int batch_channels;  // that one launch takes, so that the copies stay small
  Slicing slicing;
  int slices;  // of all sections
  TileGrid grid;
  int box_list_size;
  int max_splits;
  float contributions_per_split;  // at least
  TileListPlan lists;
  ScheduleLayout layout;
  unsigned blocks;
};

CudaBackwardPlan cuda_backward(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device);

}  // namespace roi_ops::select
