// How a consumer of staged.cu reads the incoming gradient from a stage, for each select::Staging.
#pragma once

#include "regions/cuda/backward/staged/ring.cuh"

namespace roi_ops::cuda {

constexpr int kLaneChannels = kStagedChannels / kWarp;

// Lane l has the channels l * lane + c * own of a slice, for each c below kLaneChannels.
struct ChannelSteps {
  int lane;
  int own;
};

// It goes down a patch's rows of bins, from the bin `first` on. In max mode, those are rows and columns of samples.
template <class S, Staging Kind>
class StagedGradient {
 public:
  static constexpr bool kChannelsLast = Kind == Staging::ChannelsLast;
  static constexpr ChannelSteps kSteps = kChannelsLast ? ChannelSteps{kLaneChannels, 1} : ChannelSteps{1, kWarp};

  __device__ StagedGradient(const Pooling& pooling, const unsigned char* gradient, int first_bin, PerAxis<int> first)
      : bins_(reinterpret_cast<const S*>(gradient)), pitch_(pooling.sampling.bins.x), at_(first) {
    const auto step = static_cast<int>(pooling.pooled.channel);
    const int of_box = lane_id() * step + first_bin;
    const int in_patch = first.y * pitch_ + first.x;
    int start = of_box + in_patch;
    channel_step_ = kWarp * step;
    if constexpr (kChannelsLast) {
      start = in_patch * kStagedChannels + lane_id() * kLaneChannels;
      pitch_ *= kStagedChannels;
    } else if constexpr (Kind == Staging::Runs) {
      start = Stage::start_of_run(lane_id()) / int{sizeof(S)} + (of_box & (select::kPackBytes / int{sizeof(S)} - 1)) +
              in_patch;
      channel_step_ = Stage::start_of_run(kWarp) / int{sizeof(S)};
    } else if constexpr (kMax) {
      start = of_box + first.y / kRatio * pitch_;
      const int elements = kStagedChannels * step;
      argmax_ = reinterpret_cast<const int*>(bins_ + elements) + start;
    }
    bins_ += start;
  }

  // Of the lane's channels.
  __device__ __forceinline__ Pack<S, kLaneChannels> operator[](int column) const {
    Pack<S, kLaneChannels> values;
    if constexpr (kChannelsLast) {
      const int offset = column * kStagedChannels;
      const auto word = *reinterpret_cast<const Word<sizeof(values)>*>(bins_ + offset);
      memcpy(&values, &word, sizeof(word));
    } else {
#pragma unroll
      for (int c = 0; c < kLaneChannels; ++c) {
        const unsigned x = at_.x + column;
        const int offset = c * channel_step_ + (kMax ? x / kRatio : column);
        const S value = bins_[offset];
        values.values[c] = !kMax || argmax_[offset] == sample_number(at_.y % kRatio, x % kRatio, kRatio) ? value : S(0);
      }
    }
    return values;
  }

  __device__ __forceinline__ void next_row() {
    const int step = !kMax || ++at_.y % kRatio == 0 ? pitch_ : 0;
    bins_ += step;
    argmax_ += kMax ? step : 0;
  }

 private:
  static constexpr bool kMax = Kind == Staging::WithArgmax;
  static constexpr unsigned kRatio = select::kStagedMaxRatio;

  const S* bins_;
  const int* argmax_ = nullptr;
  int pitch_;
  int channel_step_;
  PerAxis<int> at_;
};

}  // namespace roi_ops::cuda
