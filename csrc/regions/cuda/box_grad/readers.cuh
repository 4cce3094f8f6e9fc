// Readers for regions/geometry/box_derivatives.h. For each of a sample's four pixels, they give the dot product over a
// lane's channels of that pixel and the bin's incoming gradient.
#pragma once

#include "core/cuda/warp.cuh"
#include "regions/geometry/box_derivatives.h"
#include "regions/plan/box_grad.h"

namespace roi_ops::cuda {

// A lane reads a pack of channels at every `step`-th from the `first`.
struct LaneChannels {
  int first;
  int step;
  int end;
};

// Turns the rows and columns of a sample's four pixels into offsets in an image, for the first channel of a bin.
class SquareFinder {
 public:
  __device__ SquareFinder(const Pooling& pooling, int map, const BinPlace& place)
      : map_(pooling.maps[map].pixels), plane_(plane_of_bin(pooling.sampling, place.i, place.j)) {}

  __device__ Square<int64_t> operator()(Both<int> rows, Both<int> columns) const {
    const Both<int64_t> y = {map_.offset(0, plane_, rows.low, 0), map_.offset(0, plane_, rows.high, 0)};
    const Both<int64_t> x = {columns.low * map_.column, columns.high * map_.column};
    return {{y.low + x.low, y.low + x.high, y.high + x.low, y.high + x.high}};
  }

 private:
  const Strided& map_;
  int plane_;
};

template <class S, class T>
__device__ const S* channel_start(const Pooling& pooling, const Box<T>& box, int channel) {
  return pooling.maps[box.map].pixels.template at<const S>(box.image, int64_t{channel} * pooling.planes(), 0, 0);
}

// Reads 16 bytes at once, and keeps the bin's gradient in registers.
template <class S, bool HasArgmax>
class PackedProducts {
 public:
  using T = Compute<S>;
  static constexpr bool kPacked = true;
  static constexpr int kPack = 16 / sizeof(S);
  static constexpr int kIterations = select::packs_per_lane(sizeof(S));

  __device__ PackedProducts(const Pooling& pooling, const Box<T>& box, LaneChannels channels)
      : pooling_(pooling),
        pixels_(channel_start<S>(pooling, box, channels.first)),
        row_(box.row),
        channels_(channels) {}

  __device__ void move_to(int i, int j) {
    const Strided& incoming = pooling_.pooled;
    const bool packed = holds_packs(incoming, kPack, sizeof(S));
#pragma unroll
    for (int iteration = 0; iteration < kIterations && has(iteration); ++iteration) {
      const int channel = channels_.first + iteration * channels_.step;
      const S* gradient = incoming.at<const S>(row_, channel, i, j);
      const Pack<S, kPack> values =
          packed ? load_pack<kPack>(gradient) : load_strided<kPack>(gradient, incoming.channel, kPack);
#pragma unroll
      for (int k = 0; k < kPack; ++k) {
        gradient_[iteration][k] = values[k];
        if constexpr (HasArgmax) {
          argmax_[iteration][k] = *pooling_.argmax.at<const int>(row_, channel + k, i, j);
        }
      }
    }
  }

  __device__ Square<T> read(Square<int64_t> offsets, int number) const {
    RawPack<S> pixels[kIterations][4] = {};
#pragma unroll
    for (int k = 0; k < kIterations * 4; ++k) {
      if (has(k / 4)) {
        pixels[k / 4][k % 4] = load_raw(pixels_ + k / 4 * channels_.step + offsets.values[k % 4]);
      }
    }
    Square<T> sums = {};
#pragma unroll
    for (int k = 0; k < kIterations * kPack; ++k) {
      if (!HasArgmax || argmax_[k / kPack][k % kPack] == number) {
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          sums.values[corner] =
              fma(gradient_[k / kPack][k % kPack], pixels[k / kPack][corner][k % kPack], sums.values[corner]);
        }
      }
    }
    return sums;
  }

 private:
  __device__ bool has(int iteration) const {
    return iteration == 0 || channels_.first + iteration * channels_.step < channels_.end;
  }

  const Pooling& pooling_;
  const S* pixels_;
  int row_;
  LaneChannels channels_;
  T gradient_[kIterations][kPack] = {};
  int argmax_[kIterations][kPack] = {};
};

// Goes through the channels one by one, whatever the strides.
template <class S, bool HasArgmax>
class StridedProducts {
 public:
  using T = Compute<S>;
  static constexpr bool kPacked = false;
  static constexpr int kPack = 1;

  __device__ StridedProducts(const Pooling& pooling, const Box<T>& box, LaneChannels channels)
      : pooling_(pooling), box_(box), channels_(channels) {}

  __device__ void move_to(int i, int j) { bin_ = {i, j}; }

  __device__ Square<T> read(Square<int64_t> offsets, int number) const {
    const S* pixels = channel_start<S>(pooling_, box_, channels_.first);
    const int64_t pixel_step = pooling_.maps[box_.map].pixels.channel * pooling_.planes() * channels_.step;
    const S* corners[] = {pixels + offsets.values[0], pixels + offsets.values[1], pixels + offsets.values[2],
                          pixels + offsets.values[3]};
    const auto* gradient = pooling_.pooled.at<const Pooled<S>>(box_.row, channels_.first, bin_.y, bin_.x);
    const int* winner = HasArgmax ? pooling_.argmax.at<const int>(box_.row, channels_.first, bin_.y, bin_.x) : nullptr;
    Square<T> sums = {};
    const auto add = [&](auto count) {
      S values[count][4];
      Pooled<S> factors[count];
      bool taken[count];
#pragma unroll
      for (int k = 0; k < count; ++k) {
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          values[k][corner] = load_pack<1>(corners[corner]).values[0];
          corners[corner] += pixel_step;
        }
        factors[k] = load_pack<1>(gradient).values[0];
        gradient += pooling_.pooled.channel * channels_.step;
        taken[k] = !HasArgmax || __ldg(winner) == number;
        winner += HasArgmax ? pooling_.argmax.channel * channels_.step : 0;
      }
#pragma unroll
      for (int k = 0; k < count; ++k) {
#pragma unroll
        for (int corner = 0; corner < 4 && taken[k]; ++corner) {
          sums.values[corner] = fma(widened(factors[k]), widened(values[k][corner]), sums.values[corner]);
        }
      }
    };
    int left = ceil_div(channels_.end - channels_.first, channels_.step);
#pragma unroll 1
    for (; left >= kUnroll; left -= kUnroll) {
      add(std::integral_constant<int, kUnroll>{});
    }
#pragma unroll 1
    for (; left > 0; --left) {
      add(std::integral_constant<int, 1>{});
    }
    return sums;
  }

 private:
  static constexpr int kUnroll = 4;

  const Pooling& pooling_;
  const Box<T>& box_;
  LaneChannels channels_;
  PerAxis<int> bin_ = {};
};

}  // namespace roi_ops::cuda
