// A tiled transpose through shared memory, so that both the reads along pixels and the writes along channels coalesce.
#include "core/cuda/dependent_launch.cuh"
#include "core/cuda/transpose.h"
#include "core/cuda/warp.cuh"

namespace roi_ops::cuda {
namespace {

constexpr int kSide = 64;
constexpr int kThreads = 256;
constexpr int kStep = kThreads / kSide;

template <class Bits>
__global__ __launch_bounds__(kThreads) void transpose_kernel(Strided from, Bits* __restrict__ to, int channels,
                                                             int64_t pixels, int width, unsigned channel_squares,
                                                             unsigned pixel_squares) {
  __shared__ Bits square[kSide][kSide + ceil_div<int>(4, sizeof(Bits))];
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

void write_channels_last(const Strided& tensor, void* result, int batch, int channels, PerAxis<int> size,
                         int element_size, bool dependent) {
  const int64_t pixels = int64_t{size.y} * size.x;
  const unsigned channel_squares = ceil_div(channels, kSide);
  const unsigned pixel_squares = grid_of(ceil_div<int64_t>(pixels, kSide));
  const unsigned grid = grid_of(int64_t{batch} * channel_squares * pixel_squares);
  with_bits_type(element_size, [&](auto bits) {
    launch_dependent<transpose_kernel<decltype(bits)>>(dependent, {grid, kThreads}, tensor,
                                                       static_cast<decltype(bits)*>(result), channels, pixels, size.x,
                                                       channel_squares, pixel_squares);
  });
}

void write_contiguous(const void* channels_last, void* result, int batch, int channels, int pixels, int element_size) {
  // Pixels and channels swap their roles.
  const Strided swapped = {const_cast<void*>(channels_last), int64_t{pixels} * channels, channels, channels, 1};
  write_channels_last(swapped, result, batch, pixels, {1, channels}, element_size, false);
}

Memory copy_to_channels_last(Strided& tensor, int batch, int channels, PerAxis<int> size, int element_size,
                             bool dependent) {
  Memory memory = allocate(int64_t{size.y} * size.x * batch * channels * element_size);
  write_channels_last(tensor, memory.get(), batch, channels, size, element_size, dependent);
  tensor = channels_last_strides(memory.get(), channels, size);
  return memory;
}

}  // namespace roi_ops::cuda
