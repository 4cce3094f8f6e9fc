// The gradient of RoIPool in max mode, for few channels or large bins. Each element goes straight to the pixel that its
// argmax names. The sums are float64, which needs no blocks.
#pragma once

#include "core/cpu/memory.h"
#include "regions/cpu/backward/tiles.h"
#include "regions/geometry/pixel_bins.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// A loop over one row of bins, along its bins or its channels.
struct ArgmaxLoop {
  int64_t count;
  int64_t gradient_stride;
  int64_t argmax_stride;
  int64_t sum_stride;
};

// pixel_of(argmax) gives a pixel of `sums`, whose pixels are `pixel_stride` apart.
template <class S, class PixelOf>
ROI_OPS_INLINE void scatter_elements(const S* gradients, const int* all_argmax, double* all_sums, int64_t pixel_stride,
                                     ArgmaxLoop outer, ArgmaxLoop inner, const PixelOf& pixel_of) {
  for (int64_t k = 0; k < outer.count; ++k) {
    const S* gradient = gradients + k * outer.gradient_stride;
    const int* argmax = all_argmax + k * outer.argmax_stride;
    double* sums = all_sums + k * outer.sum_stride;
#pragma GCC unroll 2
    for (int64_t left = inner.count; left > 0; --left) {
      sums[pixel_of(*argmax) * pixel_stride] += static_cast<Compute<S>>(*gradient);
      gradient += inner.gradient_stride;
      argmax += inner.argmax_stride;
      sums += inner.sum_stride;
    }
  }
}

// An argmax off the tile goes to a spare pixel after it, which saves a branch. So does one that a caller made up and
// that lies outside the rows of its bin, or the result would depend on the tiles.
template <class S, class T>
C10_NOINLINE void scatter_box_by_argmax(const Pooling& pooling, const Box<T>& box, const Tile& tile,
                                        Block<double> sums) {
  const PerAxis<int> size = pooling.maps[0].size;
  const Slice& slice = tile.slice;
  const PerAxis<Range> bins = {bins_reaching(pooling, box, slice.section.bins, tile.pixels).y, slice.section.bins.x};
  const Block<S> gradient = bins_block<S>(pooling.pooled, box.row, slice, bins);
  const Block<int> argmax = bins_block<int>(pooling.argmax, box.row, slice, bins);
  ArgmaxLoop outer = {bins.x.size(), gradient.column_stride, argmax.column_stride, 0};
  ArgmaxLoop inner = {slice.channels.size(), gradient.channel_stride, argmax.channel_stride, sums.channel_stride};
  if (inner.count < outer.count) {
    std::swap(outer, inner);
  }
  const int width = size.x;
  const int spare = tile.size().y * tile.size().x;
  for (int i = 0; i < bins.y.size(); ++i) {
    const Range rows = rounded_bin(pooling.sampling, box.axes.y, bins.y.begin + i, size.y) & tile.pixels.y;
    if (rows.empty()) {
      continue;
    }
    if (select::band_axis(size) == Dim::Y) {
      const unsigned first = rows.begin * width;
      const unsigned count = rows.size() * width;
      const unsigned top = tile.pixels.y.begin * width;
      scatter_elements(gradient.at(i, 0), argmax.at(i, 0), sums.data, sums.column_stride, outer, inner,
                       [=](unsigned number) { return number - first < count ? number - top : spare; });
    } else {
      const Range columns = pixels_reached(pooling, box).x & tile.pixels.x;
      const Range band = tile.pixels.x;
      scatter_elements(gradient.at(i, 0), argmax.at(i, 0), sums.data, sums.column_stride, outer, inner,
                       [=](int number) {
                         const bool inside = rows.contains(number / width) && columns.contains(number % width);
                         return inside ? number / width * band.size() + number % width - band.begin : spare;
                       });
    }
  }
}

template <class S, class T = Compute<S>>
void scatter_by_argmax(const Pooling& pooling, const select::CpuBackwardPlan& plan) {
  const SortedBoxes<T> sorted(pooling);
  for_each_tile<Scratch>(pooling, plan, sorted, [&](const Tile& tile, Scratch& memory) {
    const PerAxis<int> size = tile.size();
    const int channels = tile.slice.channels.size();
    const int64_t pixels = int64_t{size.y} * size.x + 1;
    const Block<S> result = tile.gradient<S>(pooling);
    auto* data = memory.reserve<double>(pixels * channels);
    const Block<double> sums = result.channel_stride == 1 ? channels_last_block(data, size.x, channels)
                                                          : Block<double>{data, size.x, 1, pixels};
    bool reached = false;
    tile.for_each_box(sorted, [&](int place) {
      if (!std::exchange(reached, true)) {
        std::fill_n(data, pixels * channels, 0.0);
      }
      scatter_box_by_argmax<S>(pooling, sorted.box(place), tile, sums);
    });
    reached ? copy_block(sums, result, size.y, size.x, channels) : fill_zeros(result, size, channels);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
