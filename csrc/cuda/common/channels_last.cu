// A block moves a square of channels by pixels through shared memory, so that it reads along pixels and writes along
// channels.
#include <algorithm>

#include "cuda/common/channels_last.h"
#include "cuda/common/dependent_launch.cuh"
#include "cuda/common/warp.cuh"

namespace roi_ops::cuda {
namespace {

constexpr int kSide = 64;
constexpr int kThreads = 256;
constexpr int kStep = kThreads / kSide;

template <class Bits>
__global__ __launch_bounds__(kThreads) void channels_last_kernel(Strided from, Bits* __restrict__ to, int channels,
                                                                 int64_t pixels, int width, unsigned channel_squares,
                                                                 unsigned pixel_squares) {
  __shared__ Bits square[kSide][kSide + (sizeof(Bits) < 4 ? 2 : 1)];
  trigger_dependent_launch();
  const int fast = threadIdx.x % kSide;
  const int slow = threadIdx.x / kSide;
  const int first_channel = blockIdx.x % channel_squares * kSide;
  const int64_t first_pixel = int64_t{blockIdx.x / channel_squares % pixel_squares} * kSide;
  const int64_t n = blockIdx.x / channel_squares / pixel_squares;

  const int64_t pixel = first_pixel + fast;
  if (pixel < pixels) {
    const bool rows_follow = from.row == from.column * width;
    const int64_t y = rows_follow ? 0 : pixel / width;
    const Bits* source = from.at<const Bits>(n, first_channel + slow, y, pixel - y * width);
    Bits values[kSide / kStep];
#pragma unroll
    for (int k = 0; k < kSide / kStep; ++k) {
      values[k] = first_channel + slow + k * kStep < channels ? source[from.channel * k * kStep] : Bits{};
    }
#pragma unroll
    for (int k = 0; k < kSide / kStep; ++k) {
      square[slow + k * kStep][fast] = values[k];
    }
  }
  __syncthreads();
  if (first_channel + fast < channels) {
    Bits* target = to + (n * pixels + first_pixel + slow) * channels + first_channel + fast;
    const auto count = static_cast<int>(lesser<int64_t>(pixels - first_pixel, kSide));
#pragma unroll
    for (int k = 0; k < kSide; k += kStep) {
      if (slow + k < count) {
        target[int64_t{k} * channels] = square[fast][slow + k];
      }
    }
  }
  if (blockIdx.x == gridDim.x - 1) {
    wait_for_previous_kernel();
  }
}

}  // namespace

c10::DataPtr copy_to_channels_last(Strided& tensor, int batch, int channels, PerAxis<int> size, int element_size,
                                   bool early) {
  const int64_t pixels = int64_t{size.y} * size.x;
  c10::DataPtr memory = allocate(pixels * batch * channels * element_size);
  const unsigned channel_squares = ceil_div(channels, kSide);
  const unsigned pixel_squares = grid_of(ceil_div<int64_t>(pixels, kSide));
  const unsigned grid = grid_of(int64_t{batch} * channel_squares * pixel_squares);
  const auto launch = [&](auto* to) {
    launch_dependent<channels_last_kernel<std::remove_pointer_t<decltype(to)>>>(
        early, grid, kThreads, tensor, to, channels, pixels, size.x, channel_squares, pixel_squares);
  };
  if (element_size == 2) {
    launch(static_cast<uint16_t*>(memory.get()));
  } else if (element_size == 4) {
    launch(static_cast<uint32_t*>(memory.get()));
  } else {
    launch(static_cast<uint64_t*>(memory.get()));
  }
  tensor = {memory.get(), pixels * channels, 1, int64_t{size.x} * channels, channels};
  return memory;
}

ReadableMaps::ReadableMaps(const Pooling& call, int element_size) : pooling(call) {
  const int pack = 16 / element_size;
  const bool may_interleave = call.planes() == 1 && call.class_channels() >= 8;
  const bool may_pack = may_interleave && call.class_channels() % pack == 0;
  const auto is_packed = [&](const Map& map) { return holds_packs(map.pixels, pack, element_size); };
  // Boxes that cover the maps several times over repay a copy that can be read in packs.
  if (may_pack && call.images > 0 && 2 * call.pooled_elements() >= call.map_elements()) {
    bool follows_copy = false;
    for (int index = 0; index < call.map_count; ++index) {
      Map& map = pooling.maps[index];
      if (!is_packed(map)) {
        copies_[index] =
            copy_to_channels_last(map.pixels, call.images, call.channels, map.size, element_size, follows_copy);
        follows_copy = true;
      }
    }
  }
  const auto all_maps = [&](auto test) { return std::all_of(pooling.maps, pooling.maps + call.map_count, test); };
  channels_last = may_interleave && all_maps([](const Map& map) { return map.pixels.channel == 1; });
  packed = may_pack && all_maps(is_packed);
}

}  // namespace roi_ops::cuda
