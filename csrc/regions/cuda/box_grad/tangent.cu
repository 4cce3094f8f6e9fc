// The forward-mode derivative with respect to boxes and offsets on CUDA. A thread owns an element of the result, and
// neighbouring threads differ in channel where channels lie together.
#include "core/cuda/runtime.h"
#include "regions/cuda/box_grad/readers.cuh"
#include "regions/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 256;

template <class Derivatives, class S, class T>
__global__ __launch_bounds__(kThreads) void tangent_kernel(const __grid_constant__ Pooling pooling,
                                                           const T* __restrict__ tangent, bool channels_last) {
  const int64_t element = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (element >= pooling.pooled_elements()) {
    return;
  }
  const int64_t bins = pooling.bin_count();
  const auto row = static_cast<int>(element / (bins * pooling.channels));
  const auto channel = static_cast<int>((channels_last ? element : element / bins) % pooling.channels);
  const auto bin = static_cast<int>((channels_last ? element / pooling.channels : element) % bins);
  const int columns = pooling.sampling.bins.x;
  const BinPlace place = {channel / pooling.class_channels(), bin / columns, bin % columns};

  T derivatives[Derivatives::kCount] = {};
  const Box<T> box = decode_box<T>(pooling, row);
  if (box.pooled()) {
    const SquareFinder find(pooling, box.map, place);
    const S* pixels = channel_start<S>(pooling, box, channel);
    const int winner = Derivatives::kHasArgmax ? *pooling.argmax.at<const int>(row, channel, place.i, place.j) : 0;
    const auto read = [&](Both<int> y, Both<int> x, int number) {
      const Square<int64_t> offsets = find(y, x);
      Square<T> square = {};
      for (int corner = 0; corner < 4 && number == winner; ++corner) {
        square.values[corner] = load_pack<1>(pixels + offsets.values[corner])[0];
      }
      return square;
    };
    BlockTotals<Derivatives::kCount> totals;
    BlockedSums<T, Derivatives::kCount> blocks(totals);
    Derivatives(pooling, box).add(place, read, derivatives, blocks);
    blocks.finish(derivatives);
  }
  const BoxGradientIndex parameters =
      box_gradient_index(pooling, row, place.offset_class, part_of_bin(pooling, place.i, place.j));
  T sum = 0;
#pragma unroll
  for (int k = 0; k < Derivatives::kCount; ++k) {
    sum = k < parameters.count ? fma(derivatives[k], tangent[parameters.at(k)], sum) : sum;
  }
  *pooling.pooled.at<Pooled<S>>(row, channel, place.i, place.j) = static_cast<Pooled<S>>(sum);
}

}  // namespace

void box_tangent(const Pooling& pooling, const select::PlainPlan&, c10::ScalarType dtype, const void* tangent) {
  const unsigned grid = grid_of(ceil_div<int64_t>(pooling.pooled_elements(), kThreads));
  with_map_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    with_derivatives<Compute<S>>(pooling.sampling, [&](auto form) {
      launch_kernel(tangent_kernel<typename decltype(form)::Type, S, Compute<S>>, grid, kThreads, 0, pooling,
                    static_cast<const Compute<S>*>(tangent), pooling.maps[0].pixels.channel == 1);
    });
  });
}

}  // namespace roi_ops::cuda
