// The gradient of boxes and offsets on CUDA, in one pass over the pixels that the forward pass read.
//
// A warp owns a piece of the work for one set of parameters: some of its samples, for a slice of channels. Its lanes
// run across channels where those lie together, and across the samples of a row where they do not. Each piece writes a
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

template <class Slopes, class Reader, class T = typename Reader::T>
__global__ __launch_bounds__(kThreads, 512 / kThreads) void sum_directly(const __grid_constant__ Pooling pooling,
                                                                         const __grid_constant__ Split split,
                                                                         T* __restrict__ sums) {
  const Piece piece(pooling, split);
  if (!piece.exists()) {
    return;
  }
  T slopes[Slopes::kCount] = {};
  const Box<T>& box = box_of_warp<T>(pooling, piece.row);
  const LaneChannels channels = piece.channels(Reader::kPack);
  if (box.pooled() && channels.first < channels.end) {
    const Slopes form(pooling, box);
    const Range items = piece.items();
    Reader reader(pooling, box, channels);
    BlockTotals<Slopes::kCount> totals;
    BlockedSums<T, Slopes::kCount> blocks(totals);
#pragma unroll 1
    for (int item = items.begin + piece.item_lane(); item < items.end; item += piece.item_lanes()) {
      const BinPlace place = piece.place(item);
      const SquareFinder find(pooling, box.map, place);
      reader.move_to(place.i, place.j);
      const auto read = [&](Both<int> y, Both<int> x, int number) { return reader.read(find(y, x), number); };
      form.add(place, read, slopes, blocks);
    }
    blocks.finish(slopes);
  }
  piece.write(slopes, sums);
}

// Each item is one sample. The lanes place one each, and then read them together.
template <class Slopes, class Reader, class T = typename Reader::T>
__global__ __launch_bounds__(kThreads, (sizeof(T) == 8    ? 512
                                        : Reader::kPacked ? 640
                                                          : 1024) /
                                           kThreads) void sum_by_table(const __grid_constant__ Pooling pooling,
                                                                       const __grid_constant__ Split split,
                                                                       T* __restrict__ sums) {
  __shared__ SlopeTerm<T, Slopes::kCount> tables[kThreads / kWarp][kWarp];
  auto* table = tables[threadIdx.x / kWarp];
  const Piece piece(pooling, split);
  if (!piece.exists()) {
    return;
  }
  T slopes[Slopes::kCount] = {};
  const Box<T>& box = box_of_warp<T>(pooling, piece.row);
  BlockTotals<Slopes::kCount> totals;
  BlockedSums<T, Slopes::kCount> blocks(totals);
#pragma unroll 1
  for (Range items = piece.items(); box.pooled() && !items.empty(); items.begin += kWarp) {
    const int count = lesser(items.size(), kWarp);
    if (lane_id() < count) {
      table[lane_id()] = term_of<Slopes>(pooling, box, piece.place(items.begin + lane_id()));
    }
    __syncwarp();
    const LaneChannels channels = piece.channels(Reader::kPack);
    Reader reader(pooling, box, channels);
    PerAxis<int> bin = {-1, -1};
#pragma unroll 1
    for (int index = piece.item_lane(); channels.first < channels.end && index < count; index += piece.item_lanes()) {
      const auto& term = table[index];
      if (term.number < 0) {
        continue;
      }
      if (term.i != bin.y || term.j != bin.x) {
        bin = {term.i, term.j};
        reader.move_to(bin.y, bin.x);
      }
      const Square<T> products = reader.read(term.offsets, term.number);
#pragma unroll
      for (int k = 0; k < Slopes::kCount; ++k) {
        const CornerWeights<T> weights = term.weights[k];
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          slopes[k] = weighted_sum(slopes[k], products.values[corner], weights.values[corner]);
        }
      }
    }
    blocks.count(slopes, count);
    __syncwarp();
  }
  blocks.finish(slopes);
  piece.write(slopes, sums);
}

template <class T>
__global__ void add_pieces(const T* __restrict__ pieces, int64_t count, int64_t elements, T* __restrict__ result) {
  const int64_t element = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (element < elements) {
    double sum = 0;
#pragma unroll 16
    for (int64_t piece = 0; piece < count; ++piece) {
      sum += pieces[piece * elements + element];
    }
    result[element] = static_cast<T>(sum);
  }
}

template <class Reader>
Split choose_split(const Pooling& pooling, bool interleaved, bool tabulated) {
  const Sampling& sampling = pooling.sampling;
  const PerAxis<int> parts = pooling.deformation.parts;
  const int bins = ceil_div(sampling.bins.y, parts.y) * ceil_div(sampling.bins.x, parts.x);
  Split split = {{1, 1}, interleaved, 1};
  while (interleaved && split.channel_lanes < kWarp && split.channel_lanes * Reader::kPack < pooling.class_channels()) {
    split.channel_lanes *= 2;
  }
  if (tabulated) {
    split.shares = sampling.ratio;
  } else if (!interleaved || bins * split.channel_lanes < kWarp) {
    const auto shares = [](int ratio) { return ratio == 1 ? 1 : ratio < 4 ? 2 : 4; };
    split.shares = {shares(sampling.ratio.y), shares(sampling.ratio.x)};
  }
  const int items = bins * split.shares.y * split.shares.x;
  while (int64_t{items} * split.channel_lanes * 2 <= kWarp) {
    split.channel_lanes *= 2;
  }
  split.slice_width = split.channel_lanes * Reader::kPack * Reader::kTurns;
  split.owners = int64_t{pooling.boxes.count} * pooling.deformation.classes * parts.y * parts.x;
  // A few boxes make enough warps only in narrow slices.
  const double lanes = static_cast<double>(split.owners) * items * split.channel_lanes * pooling.class_channels();
  while (!Reader::kPacked && split.slice_width > kFewestTurns * split.channel_lanes &&
         lanes / split.slice_width < kResidentWarps * kWarp) {
    split.slice_width /= 2;
  }
  split.slices = ceil_div(pooling.class_channels(), split.slice_width);

  const int turns = ceil_div(items, tabulated ? kWarp : kWarp / split.channel_lanes);
  const int64_t wanted = std::min<int64_t>(ceil_div<int64_t>(kEnoughWarps, split.owners * split.slices), kMostChunks);
  split.chunks = ceil_div(turns, ceil_div(turns, static_cast<int>(wanted)));
  split.chunk_items = ceil_div(items, split.chunks);
  return split;
}

template <class Slopes, class Reader, class T>
void launch(const Pooling& pooling, bool interleaved, T* result) {
  const PerAxis<int> ratio = pooling.sampling.ratio;
  const bool tabulated = Slopes::kOneSquarePerSample && std::min(ratio.y, ratio.x) > 0 &&
                         std::max(ratio.y, ratio.x) <= kMostTabulatedRatio;
  const Split split = choose_split<Reader>(pooling, interleaved, tabulated);
  const int64_t pieces = int64_t{split.slices} * split.chunks;
  const int64_t elements = pooling.parameter_elements();
  const c10::DataPtr memory = pieces > 1 ? allocate(pieces * elements * sizeof(T)) : c10::DataPtr();
  T* sums = pieces > 1 ? static_cast<T*>(memory.get()) : result;
  const unsigned grid = grid_of(ceil_div<int64_t>(split.owners * pieces, kThreads / kWarp));
  auto kernel = sum_directly<Slopes, Reader>;
  if constexpr (Slopes::kOneSquarePerSample) {
    kernel = tabulated ? sum_by_table<Slopes, Reader> : kernel;
  }
  kernel<<<grid, kThreads, 0, current_stream()>>>(pooling, split, sums);
  check_launch();
  if (pieces > 1) {
    add_pieces<<<grid_of(ceil_div<int64_t>(elements, kThreads)), kThreads, 0, current_stream()>>>(sums, pieces,
                                                                                                  elements, result);
    check_launch();
  }
}

}  // namespace

void parameter_gradient(const Pooling& pooling, void* result, c10::ScalarType dtype) {
  const ReadableMaps maps(pooling, static_cast<int>(c10::elementSize(dtype)));
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    auto* sums = static_cast<Compute<S>*>(result);
    with_slope_form<Compute<S>>(pooling.sampling, [&](auto form) {
      using Slopes = typename decltype(form)::Type;
      maps.packed ? launch<Slopes, PackedProducts<S, Slopes::kHasWinners>>(maps.pooling, true, sums)
                  : launch<Slopes, StridedProducts<S, Slopes::kHasWinners>>(maps.pooling, maps.interleaved, sums);
    });
  });
}

}  // namespace roi_ops::cuda
