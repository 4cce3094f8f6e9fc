// The plan for the gradient of the feature maps on CUDA. regions/cuda/backward/gather/gather.cuh explains the kernel.
#pragma once

#include "regions/plan/map_reads.h"
#include "regions/plan/separable.h"
#include "regions/plan/staged.h"

namespace roi_ops::select {

// Each kind of bin has kernels of its own, so that its geometry costs the others no registers.
enum class BackwardBins : int8_t { Average, Max, PixelAverage, PixelMax, RotatedOr3d };

// How a warp adds up the gradient that lands on its tile of pixels.
enum class Accumulator : int8_t {
  FewChannels,  // each lane takes a different bin, and 16 bytes of its channels
  Narrow,       // each lane takes a different channel
  Wide,         // each lane takes 16 bytes of channels
  TensorCore,   // a matrix product, for 16-bit channels_last maps
  // These have kernels of their own.
  Separable,   // each lane takes a column of a larger tile
  Staged,      // each lane takes two channels of the gradient, from shared memory
  FixedPoint,  // for RoIPool: a block scatters to a plane in shared memory
};

struct AccumulatorShape {
  int warps;          // in a block
  int channels;       // that a block sums at once: a slice
  int lane_channels;  // that a lane loads together
};

constexpr AccumulatorShape shape_of(Accumulator accumulator, int element_size) {
  const int pack = kPackBytes / compute_size(element_size);
  switch (accumulator) {
    case Accumulator::Staged:
      return {kStagedWarps, kStagedChannels, 1};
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

constexpr int kFixedPointThreads = 512;
constexpr int kFixedPointElements = 14;  // of the incoming gradient, that a thread holds at once
constexpr int kMaxBandPixels = 16 * kFixedPointThreads;

// A tile with much work is split among several blocks. Its work depends on the boxes' values, which the host cannot
// read without waiting, so the kernels apply these limits. One block adds up all partial sums of a tile in the end.
// Past kMaxLinearSplits, the number of splits therefore grows only with the square root of the work.
constexpr int kMaxLinearSplits = 16;
constexpr int kMaxSplitsOfTile = 256;
// The splits of a tile divide its boxes among them if each gets at least this many. Smaller shares would differ too
// much in work, so with fewer boxes every split goes through all of them, and takes only some of their bins.
constexpr int kMinBoxesPerShare = 64;
constexpr int kMaxBoxListSize = 2 * kMinBoxesPerShare - 1;  // the most boxes of a tile that are not divided

// The sizes of the arrays in regions/cuda/backward/gather/schedule.h.
struct SchedulePlan {
  ScheduleKind kind;
  TileListPlan lists;  // for Binned
  int box_list_size;
  int max_splits;                 // of all tiles together
  float contributions_per_split;  // at least; a contribution is one bin on one tile
  float busy_contributions;       // from which a tile is listed as busy; 0 if none is
  float box_contributions;        // what a box costs a tile beside its bins
};

// How channels are shared out among the blocks of a tile.
struct Slicing {
  int per_section;
  int per_block;  // at most 2 in the gather kernels; the blocks of a split tile always take 1

  ROI_OPS_INLINE int blocks_per_section(int slices_in_block) const {
    return slices_in_block == 1 ? per_section : ceil_div(per_section, 2);
  }
};

struct CudaBackwardPlan {
  BackwardBins bins;
  Accumulator accumulator;
  bool copies_result;       // it is summed in contiguous planes, and then copied to channels_last
  SeparablePlan separable;  // the members below are for the other accumulators
  // Whether these are first copied to channels_last.
  bool copies_gradient;
  bool copies_argmax;
  Slicing slicing;
  StagedTiling staged;
  int slice_channels;
  int slices;  // of all sections
  TileGrid grid;
  SchedulePlan schedule;
  unsigned blocks;
  int band_pixels;  // of a plane, that a block of FixedPoint owns
  // Dynamic shared memory, and the most that any call of the kernel would ask for.
  int shared_bytes;
  int max_shared_bytes;

  int block_sums() const { return slice_channels * grid.size.y * grid.size.x; }
};

// Whether the whole call takes less time than the launches that would prepare it.
bool is_tiny(const Pooling& pooling);

// Whether each of these kernels is built for the call, and the rest of its plan. That of `staged` comes after its
// schedule.
bool can_stage(const Pooling& pooling, c10::ScalarType dtype);
bool can_sum_in_fixed_point(const Pooling& pooling, c10::ScalarType dtype);
void tile_staged(const Pooling& pooling, int element_size, const CudaFacts& device, CudaBackwardPlan& plan);
void tile_fixed_point(const Pooling& pooling, const CudaFacts& device, CudaBackwardPlan& plan);

// `plan` is complete up to its grid. The schedule should take no more than `spare_bytes`.
SchedulePlan plan_schedule(const Pooling& pooling, int element_size, const CudaFacts& device, int64_t spare_bytes,
                           const CudaBackwardPlan& plan, Choices& choices);

}  // namespace roi_ops::select
