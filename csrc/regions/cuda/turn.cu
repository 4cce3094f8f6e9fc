// Turning orientation channels on CUDA. A block takes a square of one box's channels and bins. It passes through shared
// memory, so that the loads and the stores both coalesce whatever their layouts.
#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "regions/engines.h"

namespace roi_ops::cuda {
namespace {

constexpr int kSide = 64;  // channels and bins of a block
constexpr int kThreads = 256;
constexpr int kStep = kThreads / kSide;
constexpr int kAtOnce = 8;  // pairs of loads in flight

// Neighbouring threads take the neighbours in memory: channels or bins. Each goes through the other axis.
struct Walk {
  bool across_channels;
  int fast;
  int first_slow;
  int slow_count;  // 0 for a thread past the end

  __device__ Walk(const BinTensor& tensor, int channels, int bins)
      : across_channels(tensor.channel == 1),
        fast(static_cast<int>(threadIdx.x % kSide)),
        first_slow(static_cast<int>(threadIdx.x / kSide)),
        slow_count(fast >= (across_channels ? channels : bins) ? 0
                   : across_channels                           ? bins
                                                               : channels) {}

  __device__ int channel(int slow) const { return across_channels ? fast : slow; }
  __device__ int bin(int slow) const { return across_channels ? slow : fast; }
};

template <class From, class To, class T = Compute<From>>
__global__ __launch_bounds__(kThreads) void turn_squares(const __grid_constant__ TurnCall call,
                                                         unsigned channel_squares, unsigned bin_squares) {
  __shared__ T square[kSide][kSide + 1];
  __shared__ int64_t sources[kSide][2];
  __shared__ T weights[2];
  const auto first_channel = static_cast<int>(blockIdx.x % channel_squares * kSide);
  const auto first_bin = static_cast<int>(blockIdx.x / channel_squares % bin_squares * kSide);
  const auto row = static_cast<int>(blockIdx.x / channel_squares / bin_squares);
  const int channels = lesser(call.channels - first_channel, kSide);
  const int bins = lesser(call.bins - first_bin, kSide);
  if (static_cast<int>(threadIdx.x) < channels) {
    const Turn<T> turn = turn_of_box<T>(call, row);
    const int channel = first_channel + static_cast<int>(threadIdx.x);
    for (int k = 0; k < 2; ++k) {
      sources[threadIdx.x][k] = (channel + turn.distance(k, channel % turn.period)) * call.input.channel;
      if (threadIdx.x == 0) {
        weights[k] = turn.weights[k];
      }
    }
  }
  __syncthreads();

  const Walk reads(call.input, channels, bins);
  const From* input = call.input.at<const From>(row, 0, first_bin);
#pragma unroll 1
  for (int first = reads.first_slow; first < reads.slow_count; first += kAtOnce * kStep) {
    Pack<From, 1> values[kAtOnce][2];
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (const int slow = first + k * kStep; slow < reads.slow_count) {
        const From* of_bin = input + reads.bin(slow) * call.input.bin;
        values[k][0] = load_pack<1>(of_bin + sources[reads.channel(slow)][0]);
        values[k][1] = load_pack<1>(of_bin + sources[reads.channel(slow)][1]);
      }
    }
#pragma unroll
    for (int k = 0; k < kAtOnce; ++k) {
      if (const int slow = first + k * kStep; slow < reads.slow_count) {
        square[reads.channel(slow)][reads.bin(slow)] = weights[0] * values[k][0][0] + weights[1] * values[k][1][0];
      }
    }
  }
  __syncthreads();

  const Walk writes(call.result, channels, bins);
  To* result = call.result.at<To>(row, first_channel + writes.channel(writes.first_slow),
                                  first_bin + writes.bin(writes.first_slow));
  const int64_t step = kStep * (writes.across_channels ? call.result.bin : call.result.channel);
#pragma unroll 4
  for (int slow = writes.first_slow; slow < writes.slow_count; slow += kStep, result += step) {
    *result = static_cast<To>(square[writes.channel(slow)][writes.bin(slow)]);
  }
}

}  // namespace

void turn_channels(const TurnCall& call, const select::PlainPlan&, c10::ScalarType dtype) {
  const unsigned channel_squares = ceil_div(call.channels, kSide);
  const unsigned bin_squares = ceil_div(call.bins, kSide);
  const unsigned blocks = grid_of(int64_t{call.boxes.count} * channel_squares * bin_squares);
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    const auto kernel = call.pass.transposed ? turn_squares<S, Compute<S>> : turn_squares<Compute<S>, S>;
    launch_kernel(kernel, blocks, kThreads, 0, call, channel_squares, bin_squares);
  });
}

}  // namespace roi_ops::cuda
