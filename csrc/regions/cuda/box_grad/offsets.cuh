// The gradient of offsets on CUDA, where each bin has its own and few samples.
//
// A block takes 32 bins. First a thread for each bin and axis merges the samples into a list of taps, since most of
// them lie between the same pixels. Then a warp at a time goes through a bin's pixels, in squares of two taps by two.
#pragma once

#include "regions/cuda/box_grad/readers.cuh"

namespace roi_ops::cuda {

template <class T>
struct SlopedTap {
  int64_t offset;
  T weight;
  T slope;  // of the weight, as the bin's offset grows
};

template <class T>
struct SlopedTaps {
  SlopedTap<T> taps[2 * select::kMaxMergedRatio];
  int count;

  __device__ void add(SlopedTap<T> tap) {
    int place = count - 1;
    while (place >= 0 && taps[place].offset != tap.offset) {
      --place;
    }
    if (place >= 0) {
      taps[place] = {tap.offset, taps[place].weight + tap.weight, taps[place].slope + tap.slope};
    } else if (tap.weight != 0 || tap.slope != 0) {
      taps[count++] = tap;
    }
  }

  // Past the end, it has no weight.
  __device__ SlopedTap<T> operator[](int index) const {
    return index < count ? taps[index] : SlopedTap<T>{taps[index - 1].offset, 0, 0};
  }
};

template <class T>
struct MergedBin {
  Box<T> box;
  int offset_class;
  int i;
  int j;
  PerAxis<SlopedTaps<T>> taps;

  __device__ void merge(const Pooling& pooling, unsigned index, Dim dim) {
    const unsigned columns = pooling.sampling.bins.x;
    const auto bins = static_cast<unsigned>(pooling.bin_count());
    const Box<T> own = decode_box<T>(pooling, static_cast<int>(index / bins / pooling.deformation.classes));
    const BinPlace at = {static_cast<int>(index / bins % pooling.deformation.classes),
                         static_cast<int>(index % bins / columns), static_cast<int>(index % columns)};
    if (dim == Dim::Y) {
      box = own;
      offset_class = at.offset_class;
      i = at.i;
      j = at.j;
    }
    const Strided& map = pooling.maps[0].pixels;
    const int64_t start = dim == Dim::Y ? map.channel * plane_of_bin(pooling.sampling, at.i, at.j) : 0;
    const int64_t step = dim == Dim::Y ? map.row : map.column;
    SlopedTaps<T>& list = dim == Dim::Y ? taps.y : taps.x;
    list.count = 0;
    UprightDerivatives<T, true>(pooling, own).pairs(at, dim).for_each({}, [&](const Pair<T>& pair, int /*sample*/) {
      list.add({start + pair.pixels.low * step, pair.weights.low, pair.first.low});
      list.add({start + pair.pixels.high * step, pair.weights.high, pair.first.high});
    });
  }

  // Adds every `step`-th square from the `first` to the derivatives along x and y.
  template <class Reader>
  __device__ __forceinline__ void add_squares(const Reader& reader, int first, int step, T* derivatives) const {
    const SmallDivisor across(ceil_div(taps.x.count, 2));
#pragma unroll 1
    for (int square = first; square < ceil_div(taps.y.count, 2) * across.divisor; square += step) {
      int row = square;
      const int column = across.take(row);
      const SlopedTap<T> y[] = {taps.y.taps[2 * row], taps.y[2 * row + 1]};
      const SlopedTap<T> x[] = {taps.x.taps[2 * column], taps.x[2 * column + 1]};
      const Square<T> products = reader.read({{y[0].offset + x[0].offset, y[0].offset + x[1].offset,
                                               y[1].offset + x[0].offset, y[1].offset + x[1].offset}},
                                             0);
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        derivatives[0] = weighted_sum(derivatives[0], products.values[k], y[k / 2].weight * x[k % 2].slope);
        derivatives[1] = weighted_sum(derivatives[1], products.values[k], y[k / 2].slope * x[k % 2].weight);
      }
    }
  }
};

template <class Reader, class T = typename Reader::T>
__global__ __launch_bounds__(select::kMergedThreads, sizeof(T) == 8 ? 2 : 3) void sum_merged(
    const __grid_constant__ Pooling pooling, const __grid_constant__ select::BoxGradientTiling tiling,
    T* __restrict__ result) {
  __shared__ MergedBin<T> bins[select::kMergedBins];
  const unsigned first = blockIdx.x * select::kMergedBins;
  const auto count = static_cast<unsigned>(lesser<int64_t>(tiling.outputs - first, select::kMergedBins));
  if (threadIdx.x / 2 < count) {
    bins[threadIdx.x / 2].merge(pooling, first + threadIdx.x / 2, threadIdx.x % 2 == 0 ? Dim::Y : Dim::X);
  }
  __syncthreads();

  // In planes, neighbouring lanes take the squares of one channel.
  const int square_lanes = kWarp / tiling.channel_lanes;
  const int square_lane = tiling.by_bins ? lane_id() / tiling.channel_lanes : lane_id() % square_lanes;
  const int channel_lane = tiling.by_bins ? lane_id() % tiling.channel_lanes : lane_id() / square_lanes;
  const int class_channels = pooling.class_channels();
#pragma unroll 1
  for (unsigned index = threadIdx.x / kWarp; index < count; index += select::kMergedThreads / kWarp) {
    const MergedBin<T>& bin = bins[index];
    const int end = (bin.offset_class + 1) * class_channels;
    double totals[2] = {};
#pragma unroll 1
    for (int slice = end - class_channels; slice < end; slice += tiling.slice_width) {
      const LaneChannels channels = {slice + channel_lane * Reader::kPack, tiling.channel_lanes * Reader::kPack,
                                     lesser(slice + tiling.slice_width, end)};
      if (channels.first < channels.end) {
        Reader reader(pooling, bin.box, channels);
        reader.move_to(bin.i, bin.j);
        T derivatives[2] = {};
        bin.add_squares(reader, square_lane, square_lanes, derivatives);
        totals[0] += derivatives[0];
        totals[1] += derivatives[1];
      }
    }
    T sums[] = {static_cast<T>(totals[0]), static_cast<T>(totals[1])};
    sum_across_lanes<2, kWarp>(sums);
    if (lane_id() % (kWarp / 2) == 0) {
      const int part = bin.i * pooling.sampling.bins.x + bin.j;
      result[box_gradient_index(pooling, bin.box.row, bin.offset_class, part).at(lane_id() / (kWarp / 2))] = sums[0];
    }
  }
}

}  // namespace roi_ops::cuda
