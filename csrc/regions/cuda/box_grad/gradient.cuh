// The gradient of boxes and offsets on CUDA, in one pass over the pixels that the forward pass read.
//
// A warp takes some samples of one box, or of one offset, and a slice of channels. Its lanes run across channels in
// channels_last maps, and across the samples of a row otherwise. Each warp writes a partial sum and a second kernel
// adds those in order, so there are no atomics.
//
// Lanes that share a sample would all repeat its geometry, which costs more than their loads. So with a fixed sampling
// ratio, they first fill a table of samples in shared memory.
#pragma once

#include "core/cuda/runtime.h"
#include "regions/cuda/box_grad/offsets.cuh"
#include "regions/cuda/box_grad/sample_table.cuh"
#include "regions/cuda/box_grad/warp_task.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {

constexpr int kThreads = select::kBoxGradientThreads;

// In shared memory, to spare registers.
template <class T>
__device__ const Box<T>& box_of_warp(const Pooling& pooling, int row) {
  __shared__ Box<T> boxes[kThreads / kWarp];
  Box<T>& box = boxes[threadIdx.x / kWarp];
  if (lane_id() == 0) {
    box = decode_box<T>(pooling, row);
  }
  __syncwarp();
  return box;
}

template <class Derivatives, class Reader, class T = typename Reader::T>
__global__ __launch_bounds__(kThreads,
                             512 / kThreads) void sum_directly(const __grid_constant__ Pooling pooling,
                                                               const __grid_constant__ BoxGradientTiling tiling,
                                                               T* __restrict__ sums) {
  const WarpTask task(pooling, tiling);
  if (!task.exists()) {
    return;
  }
  T derivatives[Derivatives::kCount] = {};
  const Box<T>& box = box_of_warp<T>(pooling, task.row);
  const LaneChannels channels = task.channels(Reader::kPack);
  if (box.pooled() && channels.first < channels.end) {
    const Derivatives form(pooling, box);
    const Range items = task.items();
    Reader reader(pooling, box, channels);
    BlockTotals<Derivatives::kCount> totals;
    BlockedSums<T, Derivatives::kCount> blocks(totals);
#pragma unroll 1
    for (int item = items.begin + task.item_lane(); item < items.end; item += task.item_lanes()) {
      const BinPlace place = task.place(item);
      const SquareFinder find(pooling, box.map, place);
      reader.move_to(place.i, place.j);
      const auto read = [&](Both<int> y, Both<int> x, int number) { return reader.read(find(y, x), number); };
      form.add(place, read, derivatives, blocks);
    }
    blocks.finish(derivatives);
  }
  task.write(derivatives, sums);
}

// Each item is one sample. Every lane fills one entry of the table, and then the lanes go through the entries together.
template <class Derivatives, class Reader, class T = typename Reader::T>
__global__ __launch_bounds__(kThreads, (sizeof(T) == 8    ? 512
                                        : Reader::kPacked ? 640
                                                          : 1024) /
                                           kThreads) void sum_by_table(const __grid_constant__ Pooling pooling,
                                                                       const __grid_constant__ BoxGradientTiling tiling,
                                                                       T* __restrict__ sums) {
  __shared__ SampleEntry<T, Derivatives::kCount> tables[kThreads / kWarp][kWarp];
  auto* table = tables[threadIdx.x / kWarp];
  const WarpTask task(pooling, tiling);
  if (!task.exists()) {
    return;
  }
  T derivatives[Derivatives::kCount] = {};
  const Box<T>& box = box_of_warp<T>(pooling, task.row);
  BlockTotals<Derivatives::kCount> totals;
  BlockedSums<T, Derivatives::kCount> blocks(totals);
#pragma unroll 1
  for (Range items = task.items(); box.pooled() && !items.empty(); items.begin += kWarp) {
    const int count = lesser(items.size(), kWarp);
    if (lane_id() < count) {
      table[lane_id()] = sample_entry<Derivatives>(pooling, box, task.place(items.begin + lane_id()));
    }
    __syncwarp();
    const LaneChannels channels = task.channels(Reader::kPack);
    Reader reader(pooling, box, channels);
    PerAxis<int> bin = {-1, -1};
#pragma unroll 1
    for (int index = task.item_lane(); channels.first < channels.end && index < count; index += task.item_lanes()) {
      const auto& entry = table[index];
      if (entry.number < 0) {
        continue;
      }
      if (entry.i != bin.y || entry.j != bin.x) {
        bin = {entry.i, entry.j};
        reader.move_to(bin.y, bin.x);
      }
      const Square<T> products = reader.read(entry.offsets, entry.number);
#pragma unroll
      for (int k = 0; k < Derivatives::kCount; ++k) {
        const CornerWeights<T> weights = entry.weights[k];
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          derivatives[k] = weighted_sum(derivatives[k], products.values[corner], weights.values[corner]);
        }
      }
    }
    blocks.count(derivatives, count);
    __syncwarp();
  }
  blocks.finish(derivatives);
  task.write(derivatives, sums);
}

template <class T>
static __global__ void add_partial_sums(const T* __restrict__ partials, int64_t count, int64_t elements,
                                        T* __restrict__ result) {
  const int64_t element = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (element < elements) {
    double sum = 0;
#pragma unroll 16
    for (int64_t k = 0; k < count; ++k) {
      sum += partials[k * elements + element];
    }
    result[element] = static_cast<T>(sum);
  }
}

template <class Derivatives, class Reader, class T>
void launch(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, T* result) {
  const int64_t partials = int64_t{plan.tiling.slices} * plan.tiling.chunks;
  const int64_t elements = pooling.box_gradient_elements();
  const Memory memory = partials > 1 ? allocate(partials * elements * sizeof(T)) : Memory();
  T* sums = partials > 1 ? static_cast<T*>(memory.get()) : result;
  auto kernel = sum_directly<Derivatives, Reader>;
  if constexpr (Derivatives::kOneSquarePerSample) {
    kernel = plan.kernel == select::BoxGradientKernel::Table ? sum_by_table<Derivatives, Reader> : kernel;
  }
  launch_kernel(kernel, plan.blocks, kThreads, 0, pooling, plan.tiling, sums);
  if (partials > 1) {
    launch_kernel(add_partial_sums<T>, grid_of(ceil_div<int64_t>(elements, kThreads)), kThreads, 0, sums, partials,
                  elements, result);
  }
}

template <template <class, bool> class Reader, class S>
void sum_with(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, Compute<S>* sums) {
  if (plan.kernel == select::BoxGradientKernel::Merged) {
    launch_kernel(sum_merged<Reader<S, false>>, plan.blocks, select::kMergedThreads, 0, pooling, plan.tiling, sums);
    return;
  }
  with_derivatives<Compute<S>>(pooling.sampling, [&](auto tag) {
    using Derivatives = typename decltype(tag)::Type;
    launch<Derivatives, Reader<S, Derivatives::kHasArgmax>>(pooling, plan, sums);
  });
}

template <class S>
void sum_box_gradient(const Pooling& pooling, const select::CudaBoxGradientPlan& plan, void* result) {
  auto* sums = static_cast<Compute<S>*>(result);
  if constexpr (select::has_packed_products(sizeof(S))) {
    if (plan.reads.loads == select::Loads::Packed) {
      return sum_with<PackedProducts, S>(pooling, plan, sums);
    }
  }
  sum_with<StridedProducts, S>(pooling, plan, sums);
}

}  // namespace roi_ops::cuda
