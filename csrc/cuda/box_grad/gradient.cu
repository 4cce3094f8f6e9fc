// The gradient of boxes and offsets on CUDA, in one pass over the pixels that the forward pass read.
//
// A warp owns a task of the work for one set of parameters: some of its samples, for a slice of channels. Its lanes
// run across channels where those lie together, and across the samples of a row where they do not. Each task writes a
// sum of its own and a second kernel adds those in order, so there are no atomics and no waits between warps.
//
// Lanes that share a sample would all repeat its geometry, which costs more than their reads. So where the number of
// samples is fixed, they first fill a table of them.
#include <algorithm>

#include "cuda/box_grad/sample_table.cuh"
#include "cuda/box_grad/warp_task.cuh"
#include "cuda/common/runtime.h"
#include "cuda/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kEnoughWarps = 32768;
constexpr int kResidentWarps = 4096;
constexpr int kFewestTurns = 16;
constexpr int kMostChunks = 512;

constexpr int kMostTabulatedRatio = 8;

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

// Each item is one sample. The lanes place one each, and then read them together.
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
__global__ void add_partial_sums(const T* __restrict__ pieces, int64_t count, int64_t elements,
                                 T* __restrict__ result) {
  const int64_t element = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (element < elements) {
    double sum = 0;
#pragma unroll 16
    for (int64_t task = 0; task < count; ++task) {
      sum += pieces[task * elements + element];
    }
    result[element] = static_cast<T>(sum);
  }
}

template <class Reader>
BoxGradientTiling choose_split(const Pooling& pooling, bool channels_last, bool tabulated) {
  const Sampling& sampling = pooling.sampling;
  const PerAxis<int> parts = pooling.deformation.parts;
  const int bins = ceil_div(sampling.bins.y, parts.y) * ceil_div(sampling.bins.x, parts.x);
  BoxGradientTiling tiling = {{1, 1}, channels_last, 1};
  while (channels_last && tiling.channel_lanes < kWarp &&
         tiling.channel_lanes * Reader::kPack < pooling.class_channels()) {
    tiling.channel_lanes *= 2;
  }
  if (tabulated) {
    tiling.shares = sampling.ratio;
  } else if (!channels_last || bins * tiling.channel_lanes < kWarp) {
    const auto shares = [](int ratio) { return ratio == 1 ? 1 : ratio < 4 ? 2 : 4; };
    tiling.shares = {shares(sampling.ratio.y), shares(sampling.ratio.x)};
  }
  const int items = bins * tiling.shares.y * tiling.shares.x;
  while (int64_t{items} * tiling.channel_lanes * 2 <= kWarp) {
    tiling.channel_lanes *= 2;
  }
  tiling.slice_width = tiling.channel_lanes * Reader::kPack * Reader::kIterations;
  tiling.owners = int64_t{pooling.boxes.count} * pooling.deformation.classes * parts.y * parts.x;
  // A few boxes make enough warps only in narrow slices.
  const double lanes = static_cast<double>(tiling.owners) * items * tiling.channel_lanes * pooling.class_channels();
  while (!Reader::kPacked && tiling.slice_width > kFewestTurns * tiling.channel_lanes &&
         lanes / tiling.slice_width < kResidentWarps * kWarp) {
    tiling.slice_width /= 2;
  }
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);

  const int turns = ceil_div(items, tabulated ? kWarp : kWarp / tiling.channel_lanes);
  const int64_t wanted = std::min<int64_t>(ceil_div<int64_t>(kEnoughWarps, tiling.owners * tiling.slices), kMostChunks);
  tiling.chunks = ceil_div(turns, ceil_div(turns, static_cast<int>(wanted)));
  tiling.chunk_items = ceil_div(items, tiling.chunks);
  return tiling;
}

template <class Derivatives, class Reader, class T>
void launch(const Pooling& pooling, bool channels_last, T* result) {
  const PerAxis<int> ratio = pooling.sampling.ratio;
  const bool tabulated = Derivatives::kOneSquarePerSample && std::min(ratio.y, ratio.x) > 0 &&
                         std::max(ratio.y, ratio.x) <= kMostTabulatedRatio;
  const BoxGradientTiling tiling = choose_split<Reader>(pooling, channels_last, tabulated);
  const int64_t pieces = int64_t{tiling.slices} * tiling.chunks;
  const int64_t elements = pooling.box_gradient_elements();
  const c10::DataPtr memory = pieces > 1 ? allocate(pieces * elements * sizeof(T)) : c10::DataPtr();
  T* sums = pieces > 1 ? static_cast<T*>(memory.get()) : result;
  const unsigned grid = grid_of(ceil_div<int64_t>(tiling.owners * pieces, kThreads / kWarp));
  auto kernel = sum_directly<Derivatives, Reader>;
  if constexpr (Derivatives::kOneSquarePerSample) {
    kernel = tabulated ? sum_by_table<Derivatives, Reader> : kernel;
  }
  kernel<<<grid, kThreads, 0, current_stream()>>>(pooling, tiling, sums);
  check_launch();
  if (pieces > 1) {
    add_partial_sums<<<grid_of(ceil_div<int64_t>(elements, kThreads)), kThreads, 0, current_stream()>>>(
        sums, pieces, elements, result);
    check_launch();
  }
}

}  // namespace

void box_gradient(const Pooling& pooling, void* result, c10::ScalarType dtype) {
  const ReadableMaps maps(pooling, static_cast<int>(c10::elementSize(dtype)));
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    auto* sums = static_cast<Compute<S>*>(result);
    with_derivatives<Compute<S>>(pooling.sampling, [&](auto form) {
      using Derivatives = typename decltype(form)::Type;
      maps.packed
          ? launch<Derivatives, PackedProducts<S, Derivatives::kHasArgmax>>(maps.pooling, true, sums)
          : launch<Derivatives, StridedProducts<S, Derivatives::kHasArgmax>>(maps.pooling, maps.channels_last, sums);
    });
  });
}

}  // namespace roi_ops::cuda
