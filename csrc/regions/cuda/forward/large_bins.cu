// Separable averages over few bins, each of which may cover much of the map.
//
// A block owns one bin and a slice of channels. It goes through the bin in square chunks. Each thread finds the weight
// of one row or column of a chunk, then all share out its pixels, and a tree adds up their sums. If there are very few
// bins, several blocks split each along its longer side, and a second kernel adds their sums in order.
#include "core/cuda/runtime.h"
#include "regions/cuda/forward/patch.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {
namespace {

constexpr int kChannels = select::kStridedChannels;
constexpr int kPixelsAtOnce = 4;

template <class T>
struct Bin {
  Box<T> box;
  PerAxis<Range> pixels;
  T scale;
};

template <class T>
__device__ __noinline__ void place_bin(const Pooling& pooling, Patch patch, Bin<T>& bin) {
  bin.box = decode_box<T>(pooling, patch.row);
  with_axes(pooling, bin.box, patch.offset_class, patch.bins.y.begin, patch.bins.x.begin, [&](const auto& axes) {
    bin.pixels = {axes.y.span(), axes.x.span()};
    bin.scale = axes.y.scale() * axes.x.scale();
  });
  Range& longer = bin.pixels.y.size() >= bin.pixels.x.size() ? bin.pixels.y : bin.pixels.x;
  const int share = ceil_div(greater(longer.size(), 0), static_cast<int>(gridDim.y));
  const int first = longer.begin + static_cast<int>(blockIdx.y) * share;
  longer = longer & Range{first, first + share};
}

template <class T>
__device__ __noinline__ T weight_of(const Pooling& pooling, Patch patch, const Box<T>& box, Dim dim, int pixel) {
  T weight = 0;
  const auto note = [&](Tap<T> tap) { weight = tap.weight; };
  with_axes(pooling, box, patch.offset_class, patch.bins.y.begin, patch.bins.x.begin, [&](const auto& axes) {
    dim == Dim::Y ? axes.y.for_each_merged({pixel, pixel + 1}, note) : axes.x.for_each_merged({pixel, pixel + 1}, note);
  });
  return weight;
}

template <class S, class T = Compute<S>>
__global__ __launch_bounds__(select::kMaxLargeBinThreads) void pool_large_bin(
    const __grid_constant__ Pooling pooling, const __grid_constant__ ForwardTiling tiling, T* __restrict__ of_splits) {
  __shared__ Bin<T> bin;
  extern __shared__ __align__(16) unsigned char memory[];
  const Patch patch = patch_of_block(pooling, tiling);
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread == 0) {
    place_bin(pooling, patch, bin);
  }
  __syncthreads();

  const int lanes = static_cast<int>(blockDim.x) / tiling.vectors;  // that share out the pixels
  const int lane = tiling.channels_fastest ? thread / tiling.vectors : thread % lanes;
  const int vector = tiling.channels_fastest ? thread % tiling.vectors : thread / lanes;
  const int channel = patch.channels.begin + vector * tiling.vector_step;
  const int count = ceil_div(greater(patch.channels.end - channel, 0), tiling.channel_step);
  const Strided& map = pooling.maps[bin.box.map].pixels;
  const int plane = plane_of_bin(pooling.sampling, patch.bins.y.begin, patch.bins.x.begin);
  const StridedReader<S, kChannels> reader(
      map.at<const S>(bin.box.image, int64_t{channel} * pooling.planes() + plane, 0, 0),
      tiling.channel_step * map.channel * pooling.planes(), count);
  Pack<T, kChannels> sums = {};
  BlockTotals<kChannels> totals;
  BlockedSums<T, kChannels> blocks(totals);

  const int side = static_cast<int>(blockDim.x) / 2;
  auto* weights = reinterpret_cast<T*>(memory);  // of the rows, and then of the columns
  for (int top = bin.pixels.y.begin; top < bin.pixels.y.end; top += side) {
    for (int left = bin.pixels.x.begin; left < bin.pixels.x.end; left += side) {
      const Dim dim = thread < side ? Dim::Y : Dim::X;
      const int pixel = dim == Dim::Y ? top + thread : left + thread - side;
      if (pixel < along(dim, bin.pixels).end) {
        weights[thread] = weight_of(pooling, patch, bin.box, dim, pixel);
      }
      __syncthreads();
      const SmallDivisor width(lesser(side, bin.pixels.x.end - left));
      const int pixels = count > 0 ? lesser(side, bin.pixels.y.end - top) * width.divisor : 0;
#pragma unroll 1
      for (int first = lane; first < pixels; first += kPixelsAtOnce * lanes) {
        Pack<S, kChannels> values[kPixelsAtOnce] = {};
        T products[kPixelsAtOnce];
#pragma unroll
        for (int k = 0; k < kPixelsAtOnce; ++k) {
          int y = first + k * lanes;
          const bool exists = y < pixels;
          const int x = width.take(y);
          products[k] = exists ? weights[y] * weights[side + x] : 0;
          if (products[k] != 0) {
            values[k] = reader.read(map.offset(0, 0, top + y, left + x));
          }
        }
#pragma unroll
        for (int k = 0; k < kPixelsAtOnce * kChannels; ++k) {
          T& sum = sums.values[k % kChannels];
          sum = fma(products[k / kChannels], values[k / kChannels][k % kChannels], sum);
        }
        blocks.count(sums.values, kPixelsAtOnce);
      }
      __syncthreads();
    }
  }
  blocks.finish(sums.values);

  auto* partial_sums = reinterpret_cast<Pack<T, kChannels>*>(memory);
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    if (lane >= distance && lane < 2 * distance) {
      partial_sums[thread] = sums;
    }
    __syncthreads();
    if (lane < distance) {
      const Pack<T, kChannels> other = partial_sums[thread + distance * (tiling.channels_fastest ? tiling.vectors : 1)];
#pragma unroll
      for (int k = 0; k < kChannels; ++k) {
        sums.values[k] += other[k];
      }
    }
  }
#pragma unroll
  for (int k = 0; k < kChannels; ++k) {
    const int own = channel + k * tiling.channel_step;
    if (lane == 0 && k < count && of_splits == nullptr) {
      *pooling.pooled.at<Pooled<S>>(patch.row, own, patch.bins.y.begin, patch.bins.x.begin) =
          static_cast<Pooled<S>>(sums[k] * bin.scale);
    } else if (lane == 0 && k < count) {
      const int64_t plane = int64_t{patch.row} * pooling.channels + own;
      const int64_t element =
          plane * pooling.bin_count() + int64_t{patch.bins.y.begin} * pooling.sampling.bins.x + patch.bins.x.begin;
      of_splits[element * gridDim.y + blockIdx.y] = sums[k] * bin.scale;
    }
  }
}

// A block takes one channel of one box.
template <class S, class T = Compute<S>>
__global__ void add_splits(const __grid_constant__ Pooling pooling, const T* __restrict__ of_splits, int splits) {
  const int columns = pooling.sampling.bins.x;
  for (auto bin = static_cast<int>(threadIdx.x); bin < pooling.bin_count(); bin += static_cast<int>(blockDim.x)) {
    double sum = 0;
#pragma unroll 16
    for (int split = 0; split < splits; ++split) {
      sum += of_splits[(blockIdx.x * pooling.bin_count() + bin) * splits + split];
    }
    *pooling.pooled.at<S>(blockIdx.x / pooling.channels, blockIdx.x % pooling.channels, bin / columns, bin % columns) =
        static_cast<S>(static_cast<T>(sum));
  }
}

}  // namespace

void pool_large_bins(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype) {
  with_map_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    const int splits = plan.splits;
    const Memory memory = splits > 1 ? allocate(pooling.pooled_elements() * splits * sizeof(Compute<S>)) : Memory();
    auto* of_splits = static_cast<Compute<S>*>(memory.get());
    launch_kernel(pool_large_bin<S>, dim3(plan.blocks, splits), plan.threads, plan.shared_bytes, pooling, plan.tiling,
                  of_splits);
    if (splits > 1) {
      launch_kernel(add_splits<Pooled<S>>, pooling.boxes.count * pooling.channels, kWarp, 0, pooling, of_splits,
                    splits);
    }
  });
}

}  // namespace roi_ops::cuda
