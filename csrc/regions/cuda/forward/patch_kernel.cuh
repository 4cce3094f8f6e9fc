// The general forward kernel.
//
// A block owns a patch of one box's bins and a slice of channels. It builds their taps in shared memory. Then its
// threads share out bins and channels so that a warp's loads coalesce: across channels in channels_last maps, and
// across the bins of a row otherwise. Pixels that neighbouring bins share are read again from L1. Blocks are ordered
// slice by slice, so that overlapping boxes find each other's pixels in L2.
#pragma once

#include "core/cuda/runtime.h"
#include "regions/cuda/forward/without_table.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {

using select::ForwardKernel;
using select::Loads;

template <class Bin, bool Uniform, class T = typename Bin::T, class S = typename Bin::Reader::Stored>
__global__ __launch_bounds__(select::kForwardThreads,
                             sizeof(T) == 8        ? 2
                             : Bin::kChannels == 1 ? 4
                                                   : 3) void pool_kernel(const __grid_constant__ Pooling pooling,
                                                                         const __grid_constant__ ForwardTiling tiling) {
  __shared__ BlockBox<T> source;
  extern __shared__ __align__(16) unsigned char memory[];
  const Patch patch = patch_of_block(pooling, tiling);
  const int pitch = (patch.bins.y.size() * patch.bins.x.size()) | 1;
  const BlockMemory<Bin> shared = {
      {&source, reinterpret_cast<TapList<T>*>(memory), reinterpret_cast<Tap<T>*>(memory + tiling.taps_offset),
       tiling.list_capacity},
      {reinterpret_cast<Pooled<S>*>(memory + tiling.staging_offset), tiling.vectors, pitch},
      {reinterpret_cast<int*>(memory + tiling.staged_argmax_offset), tiling.vectors, pitch}};
  const ThreadCoord coord = thread_coord(tiling);
  if constexpr (!Bin::kTabulated) {
    Bin::prepare(pooling, patch.row, patch.bins, {reinterpret_cast<SampleTaps<T>*>(memory), tiling.list_capacity},
                 source);
    __syncthreads();
  } else if (ROI_OPS_RARELY(tiling.list_capacity == 0 ||
                            __syncthreads_or(shared.table.template fill<Uniform>(pooling, patch)) != 0)) {
    pool_without_table<S, Uniform, Bin::kHasArgmax>(pooling, patch);
    return;
  }
  const int first = patch.channels.begin + coord.vector * tiling.vector_step;
  const bool active = coord.vector < tiling.vectors && coord.column < patch.bins.x.size();
  if constexpr (Bin::Reader::kPacked) {
    if (active && first < patch.channels.end) {
      pool_segment<Bin, Uniform>(pooling, tiling, patch, shared, coord, first);
    }
    if (tiling.staged) {
      __syncthreads();
      shared.staged.write(pooling.pooled, patch);
      if (Bin::kHasArgmax && tiling.stages_argmax) {
        shared.staged_argmax.write(pooling.argmax, patch);
      }
    }
  } else {
#pragma unroll 1
    for (int channel = first; active && channel < patch.channels.end; channel += tiling.vectors * Bin::kChannels) {
      pool_segment<Bin, Uniform>(pooling, tiling, patch, shared, coord, channel);
    }
  }
}

template <class Bin, bool Uniform = true>
void launch(const Pooling& pooling, const select::CudaForwardPlan& plan) {
  launch_kernel(pool_kernel<Bin, Uniform>, plan.blocks, plan.threads, plan.shared_bytes, pooling, plan.tiling);
}

template <class Reader>
void launch_with(const Pooling& pooling, const select::CudaForwardPlan& plan) {
  switch (plan.kernel) {
    case ForwardKernel::Average:
      return launch<AverageBin<Reader>>(pooling, plan);
    case ForwardKernel::GeneralAverage:
      return launch<AverageBin<Reader>, /*Uniform=*/false>(pooling, plan);
    case ForwardKernel::Max:
      return launch<MaxBin<Reader>>(pooling, plan);
    case ForwardKernel::PixelMax:
      return launch<PixelMaxBin<Reader>>(pooling, plan);
    default:
      return launch<RotatedAverageBin<Reader>>(pooling, plan);
  }
}

template <class S>
void pool_patches(const Pooling& pooling, const select::CudaForwardPlan& plan) {
  switch (plan.reads.loads) {
    case Loads::Packed:
      return launch_with<PackedReader<S>>(pooling, plan);
    case Loads::Strided:
      return launch_with<StridedReader<S, select::kStridedChannels>>(pooling, plan);
    default:
      return launch<AverageBin<StridedReader<S, 1>>>(pooling, plan);
  }
}

}  // namespace roi_ops::cuda
