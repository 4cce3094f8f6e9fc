// The maximum of RoIPool, for contiguous maps whose planes fit in shared memory.
//
// A block owns four planes of one image, and a thread pools one bin in all four. Neighbouring threads take neighbouring
// bins, so the result and its argmax are written as they lie, with no transpose.
#include "core/cuda/runtime.h"
#include "regions/cuda/forward/copy_planes.cuh"
#include "regions/cuda/forward/table_bins.cuh"
#include "regions/cuda/kernels.h"
#include "regions/geometry/pixel_bins.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = select::kSharedMaxThreads;
constexpr int kBoxes = select::kSharedMaxBoxes;

// Some boxes of the block's image, in any order.
struct BoxList {
  Box<float> boxes[kBoxes];
  int count;
  int next_bin;  // among those of all, that no warp has taken
};
static_assert(sizeof(BoxList) <= select::kSharedMaxListBytes);

// Without NaN in the planes, a comparison takes one instruction less.
template <bool MayHoldNan, class S>
__device__ __forceinline__ void scan_bin(const Pack<S, kPlanes>* planes, int width, PerAxis<Range> bin,
                                         RunningMax<float, kPlanes>& best) {
#pragma unroll 1
  for (int first = bin.y.begin * width + bin.x.begin; first < bin.y.end * width; first += width) {
#pragma unroll 2
    for (int number = first; number < first + bin.x.size(); ++number) {
      const Pack<S, kPlanes> pixel = planes[number];
#pragma unroll
      for (int k = 0; k < kPlanes; ++k) {
        if constexpr (MayHoldNan) {
          best.update</*Given=*/false>(k, pixel[k], number);
        } else if (pixel[k] > best.values[k]) {
          best.values[k] = pixel[k];
          best.argmax[k] = number;
        }
      }
    }
  }
}

template <class S>
__device__ __forceinline__ void pool_bin(const Pooling& pooling, const Pack<S, kPlanes>* planes, bool holds_nan,
                                         Range channels, const Box<float>& box, int index) {
  const PerAxis<int> size = pooling.maps[0].size;
  int i = index;
  const int j = SmallDivisor(pooling.sampling.bins.x).take(i);
  const PerAxis<Range> bin = {rounded_bin(pooling.sampling, box.axes.y, i, size.y),
                              rounded_bin(pooling.sampling, box.axes.x, j, size.x)};
  const bool blank = !box.pooled() || bin.y.empty() || bin.x.empty();
  RunningMax<float, kPlanes> best;
#pragma unroll
  for (int k = 0; k < kPlanes; ++k) {
    best.values[k] = blank ? box.blank() : -INFINITY;
    best.argmax[k] = blank ? -1 : sample_number(bin.y.begin, bin.x.begin, size.x);
  }
  if (!blank) {
    ROI_OPS_RARELY(holds_nan) ? scan_bin<true>(planes, size.x, bin, best) : scan_bin<false>(planes, size.x, bin, best);
  }
  int64_t offset = pooling.pooled.offset(box.row, channels.begin, 0, 0) + index;
#pragma unroll
  for (int k = 0; k < kPlanes && k < channels.size(); ++k, offset += pooling.pooled.channel) {
    store_pack<1>(static_cast<S*>(pooling.pooled.data) + offset, best.values + k);
    if (pooling.has_argmax()) {
      store_pack<1>(static_cast<int*>(pooling.argmax.data) + offset, best.argmax + k);
    }
  }
}

template <class S>
__global__ __launch_bounds__(kThreads) void pool_shared_max_kernel(const __grid_constant__ Pooling pooling) {
  __shared__ BoxList list;
  extern __shared__ __align__(16) unsigned char memory[];
  auto* planes = reinterpret_cast<Pack<S, kPlanes>*>(memory);
  const auto thread = static_cast<int>(threadIdx.x);
  const unsigned slices = ceil_div(pooling.channels, kPlanes);
  const auto image = static_cast<int>(blockIdx.x / slices);
  const int first_channel = static_cast<int>(blockIdx.x % slices) * kPlanes;
  const Range channels = {first_channel, lesser(first_channel + kPlanes, pooling.channels)};
  copy_planes<kThreads>(pooling, image, channels, 0, planes);
  bool holds_nan = false;
  for (int own = thread; own < pooling.maps[0].size.y * pooling.maps[0].size.x; own += kThreads) {
    const Pack<S, kPlanes> pixel = planes[own];
    holds_nan = holds_nan || isnan((pixel[0] + pixel[1]) + (pixel[2] + pixel[3]));
  }

  const SmallDivisor bins(static_cast<int>(pooling.bin_count()));
  for (int first = 0; first < pooling.boxes.count; first += kBoxes) {
    holds_nan = __syncthreads_or(holds_nan) != 0;
    if (thread == 0) {
      list.count = list.next_bin = 0;
    }
    __syncthreads();
    if (thread < kBoxes && first + thread < pooling.boxes.count) {
      // Rows of padding and of bad boxes have the image 0.
      if (const Box<float> box = decode_box<float>(pooling, first + thread); box.image == image) {
        list.boxes[atomicAdd(&list.count, 1)] = box;
      }
    }
    __syncthreads();
    // Bins differ much in size, so a warp takes the next ones when it is free.
    const auto take_bins = [&] {
      return __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(&list.next_bin, kWarp) : 0, 0);
    };
    const int total = list.count * bins.divisor;
    for (int taken = take_bins(); taken < total; taken = take_bins()) {
      if (int box = taken + lane_id(); box < total) {
        const int index = bins.take(box);
        pool_bin(pooling, planes, holds_nan, channels, list.boxes[box], index);
      }
    }
  }
}

}  // namespace

void pool_shared_max(const Pooling& pooling, const select::CudaForwardPlan& plan, c10::ScalarType dtype) {
  with_float32_sums(dtype, [&](auto stored) {
    const auto kernel = pool_shared_max_kernel<decltype(stored)>;
    allow_shared_bytes(kernel, plan.max_shared_bytes);
    launch_kernel(kernel, plan.blocks, plan.threads, plan.shared_bytes, pooling);
  });
}

}  // namespace roi_ops::cuda
