// The ways in which the forward pass loads a vector of channels from a pixel.
#pragma once

#include <array>

#include "core/cpu/copy.h"
#include "regions/plan/cpu.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The channels lie together.
template <class S>
struct VectorMap : Block<const S> {
  VectorMap(Block<const S> block, int /*channels*/) : Block<const S>(block) {}

  static int lanes(int channels) { return std::max(channels, kLanes<Compute<S>>); }
  ROI_OPS_INLINE Vec<Compute<S>> load(const S* pixel) const { return load_lanes(pixel); }
};

// A vector is filled from memory by a load alone, but from a converted byte in three more instructions.
template <class S>
inline constexpr auto kByteValues = [] {
  std::array<float, 256> values = {};
  for (size_t k = 0; k < values.size(); ++k) {
    values[k] = static_cast<float>(std::is_same_v<S, BoolByte> && k > 1 ? 1 : k);
  }
  return values;
}();

template <class S>
ROI_OPS_INLINE Vec<Compute<S>> broadcast(const S* value) {
  if constexpr (sizeof(S) == 1) {
    return kByteValues<S>[*reinterpret_cast<const uint8_t*>(value)];
  } else {
    return static_cast<Compute<S>>(*value);
  }
}

// All lanes hold the only channel.
template <class S>
struct OneChannelMap : Block<const S> {
  OneChannelMap(Block<const S> block, int /*channels*/) : Block<const S>(block) {}

  static constexpr int lanes(int /*channels*/) { return kLanes<Compute<S>>; }
  ROI_OPS_INLINE Vec<Compute<S>> load(const S* pixel) const { return broadcast(pixel); }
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
      return broadcast(pixel);
    } else {
      return Vec<T>::template blend<(1 << Channel) % (1 << kLanes<T>)>(load<Channel - 1>(pixel),
                                                                       broadcast(pixel + offsets_[Channel]));
    }
  }

 private:
  int64_t offsets_[select::kGatheredChannels];
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
