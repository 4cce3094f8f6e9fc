// The two ways in which the forward pass loads a vector of channels from a pixel.
#pragma once

#include "cpu/common/copy.h"
#include "select/cpu/pooling.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The channels lie together.
template <class S>
struct VectorMap : Block<const S> {
  VectorMap(Block<const S> block, int /*channels*/) : Block<const S>(block) {}

  static int lanes(int channels) { return std::max(channels, kLanes<Compute<S>>); }
  ROI_OPS_INLINE Vec<Compute<S>> load(const S* pixel) const { return load_lanes(pixel); }
};

// A few channels lie anywhere. The lanes beyond them repeat one.
template <class S>
class GatheredMap : public Block<const S> {
 public:
  using T = Compute<S>;

  GatheredMap(Block<const S> block, int channels) : Block<const S>(block) {
    for (int channel = 0; channel < select::kGatheredChannels; ++channel) {
      offsets_[channel] = std::min(channel, channels - 1) * block.channel_stride;
    }
  }

  static constexpr int lanes(int /*channels*/) { return kLanes<T>; }

  template <int Channel = select::kGatheredChannels - 1>
  ROI_OPS_INLINE Vec<T> load(const S* pixel) const {
    if constexpr (Channel == 0) {
      return Vec<T>(static_cast<T>(*pixel));
    } else {
      return Vec<T>::template blend<(1 << Channel) % (1 << kLanes<T>)>(
          load<Channel - 1>(pixel), Vec<T>(static_cast<T>(pixel[offsets_[Channel]])));
    }
  }

 private:
  int64_t offsets_[select::kGatheredChannels];
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
