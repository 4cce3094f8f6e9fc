// The gradient of RoIPool's maximum on small contiguous planes. Each element of the incoming gradient goes to one
// pixel, so a block keeps a plane in shared memory and scatters to it with atomics. They add integers, which give the
// same bits in any order.
//
// The block takes its elements in chunks. For each, it finds the greatest magnitude on every pixel, adds the terms as
// 34-bit fixed-point numbers on that pixel's own scale, and adds those sums to float32 totals. So a pixel's sum is as
// accurate as in float32, however large the gradient is elsewhere.
#include <cub/block/block_scan.cuh>

#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = select::kFixedPointThreads;
constexpr int kElements = select::kFixedPointElements;
constexpr int kPixels = select::kMaxBandPixels / kThreads;  // whose totals a thread keeps

constexpr int kMantissaBits = 23;
constexpr unsigned kMagnitude = 0x7fffffff;
constexpr unsigned kInfinity = 0x7f800000;  // which is also the mask of the exponent
constexpr unsigned kLeastNormal = 1U << kMantissaBits;
constexpr unsigned kOne = 0x3f800000;
// A number is under 4 on its pixel's scale. It is split between two 32-bit words, each with room for a chunk's carries.
constexpr float kHighUnit = 0x1p-16F;
constexpr float kLowUnit = 0x1p-18F;  // in high units
static_assert(kThreads * kElements < 1 << 13);
// Adding this rounds a float32 to an integer, which then lies in the low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr int kPositive = 1;
constexpr int kNegative = 2;

// In shared memory.
struct FixedPointPlane {
  unsigned* greatest;  // the bits of a float32 magnitude, which order as the magnitudes do
  int* high;
  int* low;

  // The bits of a power of two near a magnitude, whose reciprocal is a normal number too.
  __device__ static unsigned scale_of(unsigned magnitude) {
    return min(max(magnitude & kInfinity, kLeastNormal), 2 * kOne - kLeastNormal);
  }

  __device__ void note(int pixel, float value) const {
    atomicMax(greatest + pixel, __float_as_uint(value) & kMagnitude);
  }

  __device__ void add(int pixel, float value) const {
    const unsigned magnitude = greatest[pixel];
    if (magnitude >= kInfinity) {  // so only the signs of the infinite terms matter
      atomicOr(high + pixel, (value == INFINITY ? kPositive : 0) | (value == -INFINITY ? kNegative : 0));
      return;
    }
    const float scaled = value * __uint_as_float(2 * kOne - scale_of(magnitude));
    const float whole = fma(scaled, 1 / kHighUnit, kRounder);
    const float rest = fma(fma(scaled, 1 / kHighUnit, kRounder - whole), 1 / kLowUnit, kRounder);
    atomicAdd(high + pixel, __float_as_int(whole) - __float_as_int(kRounder));
    atomicAdd(low + pixel, __float_as_int(rest) - __float_as_int(kRounder));
  }

  // Returns the sum, and clears it.
  __device__ float take(int pixel) const {
    const unsigned magnitude = greatest[pixel];
    const float sum = fma(static_cast<float>(low[pixel]), kLowUnit, static_cast<float>(high[pixel])) * kHighUnit;
    const int signs = magnitude == kInfinity ? high[pixel] : 0;
    clear(pixel);
    if (magnitude >= kInfinity) {
      return signs == kPositive ? INFINITY : signs == kNegative ? -INFINITY : NAN;
    }
    return sum * __uint_as_float(scale_of(magnitude));
  }

  __device__ void clear(int pixel) const { greatest[pixel] = high[pixel] = low[pixel] = 0; }
};

// Lists those of the rows from `first` on that are pooled from `image`, of one for each thread. Their bins in a channel
// are numbered through, and an entry leads from such a number to an offset in the gradient. Returns how many bins there
// are.
__device__ __forceinline__ int list_rows(const Pooling& pooling, int image, int first, int* offsets) {
  using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  const int row = first + static_cast<int>(threadIdx.x);
  bool own = false;
  if (row < pooling.boxes.count) {
    const Box<float> box = decode_box<float>(pooling, row);
    own = box.pooled() && box.image == image;
  }
  const auto bins = static_cast<int>(pooling.bin_count());
  int place = 0;
  int count = 0;
  Scan(scan).ExclusiveSum(own ? 1 : 0, place, count);
  if (own) {
    offsets[place] = row * static_cast<int>(pooling.pooled.batch) - place * bins;
  }
  __syncthreads();
  return count * bins;
}

// A block owns a band of one plane.
template <class S>
__global__ __launch_bounds__(kThreads, 2) void scatter_to_plane(const __grid_constant__ Pooling pooling,
                                                                int band_pixels) {
  __shared__ int offsets[kThreads];
  extern __shared__ __align__(16) unsigned char memory[];
  // Terms that belong elsewhere go to a spare pixel of their lane, which is cheaper than a branch.
  const int pitch = band_pixels + kWarp;
  auto* words = reinterpret_cast<int*>(memory);
  const FixedPointPlane plane = {reinterpret_cast<unsigned*>(words), words + pitch, words + pitch + pitch};
  const Map& map = pooling.maps[0];
  const auto thread = static_cast<int>(threadIdx.x);
  const unsigned bands = ceil_div(map.size.y * map.size.x, band_pixels);
  const int first_pixel = static_cast<int>(blockIdx.x % bands) * band_pixels;
  const int pixels = lesser(band_pixels, map.size.y * map.size.x - first_pixel);
  const auto channel = static_cast<int>(blockIdx.x / bands % pooling.channels);
  const auto image = static_cast<int>(blockIdx.x / bands / pooling.channels);
  for (int pixel = thread; pixel < pitch; pixel += kThreads) {
    plane.clear(pixel);
  }

  const SmallDivisor bins(static_cast<int>(pooling.bin_count()));
  const S* gradients = opaque_pointer(pooling.pooled.at<const S>(0, channel, 0, 0));
  const int* argmaxes = opaque_pointer(pooling.argmax.at<const int>(0, channel, 0, 0));
  float totals[kPixels] = {};
#pragma unroll 1
  for (int first_row = 0; first_row < pooling.boxes.count; first_row += kThreads) {
    const int elements = list_rows(pooling, image, first_row, offsets);
#pragma unroll 1
    for (int first = 0; first < elements; first += kThreads * kElements) {
      Word<sizeof(S)> gradient[kElements];
      int targets[kElements];
#pragma unroll
      for (int k = 0; k < kElements; ++k) {
        const int number = lesser(first + k * kThreads + thread, elements - 1);
        int place = number;
        bins.take(place);
        targets[k] = load_pack<1>(argmaxes + (offsets[place] + number)).values[0];
        gradient[k] = load_word<Cache::ReadOnly, Word<sizeof(S)>>(gradients + (offsets[place] + number));
      }
      __syncthreads();
      const auto value = [&](int k) { return widened(reinterpret_cast<const S&>(gradient[k])); };
      const int rounds = ceil_div(elements - first, kThreads);
#pragma unroll
      for (int k = 0; k < kElements && k < rounds; ++k) {
        const unsigned pixel = static_cast<unsigned>(targets[k]) - first_pixel;
        const bool counts = pixel < static_cast<unsigned>(pixels) && k * kThreads + thread < elements - first;
        targets[k] = counts ? static_cast<int>(pixel) : band_pixels + lane_id();
        plane.note(targets[k], value(k));
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kElements && k < rounds; ++k) {
        plane.add(targets[k], value(k));
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kPixels && k * kThreads + thread < pixels; ++k) {
        totals[k] += plane.take(k * kThreads + thread);
      }
    }
  }
  S* result = map.pixels.at<S>(image, channel, 0, 0) + first_pixel + thread;
#pragma unroll
  for (int k = 0; k < kPixels; ++k) {
    if (k * kThreads + thread < pixels) {
      store_pack<1>(result + k * kThreads, totals + k);
    }
  }
}

}  // namespace

void scatter_fixed_point(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  with_float32_sums(dtype, [&](auto stored) {
    const auto kernel = scatter_to_plane<decltype(stored)>;
    allow_shared_bytes(kernel, plan.max_shared_bytes);
    launch_kernel(kernel, plan.blocks, kThreads, plan.shared_bytes, pooling, plan.band_pixels);
  });
}

}  // namespace roi_ops::cuda
