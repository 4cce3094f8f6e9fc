// The plan for the forward pass of pooling on CUDA.
#pragma once

#include "regions/plan/map_reads.h"

namespace roi_ops::select {

enum class ForwardKernel : int8_t {
  Average,         // upright bins, where a column of bins shares its taps and channels
  GeneralAverage,  // every other separable bin
  Max,
  PixelMax,
  Rotated,
  AlongRows,  // RoIAlign from contiguous maps, with vectors along their rows
  LargeBins,  // a block for each bin
  // Position-sensitive bins, from planes in shared memory.
  SharedPlanes,
  SharedPixelPlanes,
  SharedMax,  // the same for the maximum of RoIPool
};

constexpr int kMaxLargeBinThreads = 1024;
constexpr int kForwardThreads = 256;  // at most, in a block
constexpr int kStridedChannels = 4;   // that a thread loads one by one, and the planes that a block keeps

constexpr int kSharedMaxThreads = 1024;
constexpr int kSharedMaxBoxes = 256;  // that a block lists at once
constexpr int kSharedMaxListBytes = 13 << 10;

constexpr int kRowThreads = 128;
// A warp of AlongRows takes some rows of bins at once, and a group of taps of each.
constexpr int kRowsAtOnce = 4;
constexpr int kGroupTaps = 4;
constexpr int kTapGroupBytes = 32;
constexpr int kRowSumsBytes = 2176;  // of a warp's shared memory

// How the output is cut into blocks, and a block's share among its threads.
struct ForwardTiling {
  PerAxis<int> patch;    // bins in a block
  PerAxis<int> patches;  // blocks for one box and slice
  int slice_width;       // channels in a block
  int slices;            // in one offset class
  // A thread pools some bins that lie one below the other (a segment of a column), for a few channels (a vector).
  // The threads of a block form a grid of segments by columns by vectors.
  int segments;
  int segment_length;
  int vectors;
  bool channels_fastest;  // whether neighbouring threads differ in vector, rather than in column
  int vector_step;        // in channels, from one vector to the next
  int channel_step;       // among the channels of one vector
  bool staged;            // the output is transposed through shared memory, to be written in contiguous layout
  bool stages_argmax;
  // Shared memory holds the tap lists, their taps, and the staged output.
  int list_capacity;  // or the samples of a rotated bin
  int taps_offset;
  int staging_offset;
  int staged_argmax_offset;
};

struct CudaForwardPlan {
  ForwardKernel kernel;
  MapReads reads;
  ForwardTiling tiling;
  unsigned blocks;
  int threads;
  int shared_bytes;
  int max_shared_bytes;  // of the device, for planes in shared memory
  int splits;            // of each large bin, among blocks
  // For the first kernel of AlongRows: its table, and the groups of taps that a box has room for, with one for a
  // header.
  ForwardTiling box_tiling;
  int box_tap_groups;
};

}  // namespace roi_ops::select
