// The share of the box or offset gradient that one warp computes. regions/plan/box_grad.h describes the tiling.
#pragma once

#include "regions/cuda/box_grad/readers.cuh"
#include "regions/plan/box_grad.h"

namespace roi_ops::cuda {

using select::BoxGradientTiling;

class WarpTask {
 public:
  int row;

  __device__ WarpTask(const Pooling& pooling, const BoxGradientTiling& tiling) : pooling_(pooling), tiling_(tiling) {
    const int64_t warp = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kWarp;
    const int64_t whole = warp / tiling.chunks;
    chunk_ = static_cast<int>(warp - whole * tiling.chunks);
    slice_ = static_cast<int>(whole / tiling.outputs);
    const int64_t output = whole - slice_ * tiling.outputs;
    row = static_cast<int>(output);
    if (pooling.is(BinKind::Deformable)) {
      const int parts = pooling.deformation.parts.y * pooling.deformation.parts.x;
      const int64_t plane = output / parts;
      part_ = static_cast<int>(output - plane * parts);
      row = static_cast<int>(plane / pooling.deformation.classes);
      offset_class_ = static_cast<int>(plane - int64_t{row} * pooling.deformation.classes);
    }
  }

  __device__ bool exists() const { return slice_ < tiling_.slices; }
  __device__ int item_lane() const { return lane_id() >> (__ffs(tiling_.channel_lanes) - 1); }
  __device__ int item_lanes() const { return kWarp >> (__ffs(tiling_.channel_lanes) - 1); }

  __device__ LaneChannels channels(int pack) const {
    const int first = offset_class_ * pooling_.class_channels() + slice_ * tiling_.slice_width;
    return {first + (lane_id() & (tiling_.channel_lanes - 1)) * pack, tiling_.channel_lanes * pack,
            lesser(first + tiling_.slice_width, (offset_class_ + 1) * pooling_.class_channels())};
  }

  __device__ Range items() const {
    const PerAxis<Range> own = bins();
    const int count = own.y.size() * own.x.size() * tiling_.shares.y * tiling_.shares.x;
    return Range{chunk_ * tiling_.chunk_items, (chunk_ + 1) * tiling_.chunk_items} & Range{0, count};
  }

  __device__ BinPlace place(unsigned item) const {
    const PerAxis<Range> own = bins();
    const PerAxis<int> shares = tiling_.shares;
    const auto next_digit = [&item](unsigned base) {
      const unsigned digit = item % base;
      item /= base;
      return static_cast<int>(digit);
    };
    const int x = next_digit(shares.x);
    const int second = next_digit(tiling_.by_bins ? shares.y : own.x.size());
    const int third = next_digit(tiling_.by_bins ? own.x.size() : shares.y);
    return {offset_class_,
            own.y.begin + static_cast<int>(item),
            own.x.begin + (tiling_.by_bins ? third : second),
            {{tiling_.by_bins ? second : third, shares.y}, {x, shares.x}}};
  }

  // Reduces the lanes' derivatives and writes them. `sums` is [slices, chunks, shape of the boxes or offsets].
  template <int Count, class T>
  __device__ void write(T (&derivatives)[Count], T* sums) const {
    const BoxGradientIndex parameters = box_gradient_index(pooling_, row, offset_class_, part_);
    T* own = sums + (int64_t{slice_} * tiling_.chunks + chunk_) * pooling_.box_gradient_elements();
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      if (k < parameters.count) {
        sum_across_lanes<1, kWarp>(derivatives + k);
        if (lane_id() == 0) {
          own[parameters.at(k)] = derivatives[k];
        }
      }
    }
    if (lane_id() == 0 && !pooling_.is(BinKind::Deformable)) {
      own[parameters.first - 1] = 0;  // the image column has no gradient
    }
  }

 private:
  __device__ PerAxis<Range> bins() const {
    const PerAxis<int> all = pooling_.sampling.bins;
    return pooling_.is(BinKind::Deformable) ? bins_of_part(pooling_, part_) : PerAxis<Range>{{0, all.y}, {0, all.x}};
  }

  const Pooling& pooling_;
  const BoxGradientTiling& tiling_;
  int chunk_;
  int slice_;
  int offset_class_ = 0;
  int part_ = 0;
};

}  // namespace roi_ops::cuda
