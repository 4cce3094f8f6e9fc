// How a thread loads a few channels of one pixel or bin.
#pragma once

#include "core/cuda/warp.cuh"

namespace roi_ops::cuda {

// Reads a thread's channels at a pixel with one instruction.
template <class S>
struct PackedReader {
  using Stored = S;
  static constexpr int kChannels = select::pack_channels(sizeof(S));
  static constexpr bool kPacked = true;

  const S* first;

  __device__ PackedReader(const S* first_channel, int64_t /*step*/, int /*channels*/)
      : first(opaque_pointer(first_channel)) {}
  template <class Offset>
  __device__ RawPack<S> read(Offset pixel) const {
    return load_raw(first + pixel);
  }
};

// Reads them one by one, `step` apart. The last channel stands in for those that do not exist.
template <class S, int Channels>
struct StridedReader {
  using Stored = S;
  static constexpr int kChannels = Channels;
  static constexpr bool kPacked = false;

  const S* channel[Channels];

  __device__ StridedReader(const S* first_channel, int64_t step, int channels) {
#pragma unroll
    for (int k = 0; k < Channels; ++k) {
      channel[k] = opaque_pointer(first_channel + lesser(k, channels - 1) * step);
    }
  }
  template <class Offset>
  __device__ Pack<S, Channels> read(Offset pixel) const {
    Pack<S, Channels> pack;
#pragma unroll
    for (int k = 0; k < Channels; ++k) {
      pack.values[k] = load_pack<1>(channel[k] + pixel).values[0];
    }
    return pack;
  }
};

}  // namespace roi_ops::cuda
