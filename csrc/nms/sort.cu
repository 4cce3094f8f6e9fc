#include <cub/device/device_radix_sort.cuh>

#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "nms/sort.h"

namespace roi_ops::cuda {
namespace {

constexpr int kThreads = 512;
constexpr uint64_t kLast = ~uint64_t{0};

// Absent candidates come last.
template <class Bits, class T>
__device__ Bits sort_key(const NmsCall& call, int image, int row) {
  const T score = call.scores.at<T>(image, row);
  return score > static_cast<T>(call.score_threshold) ? falling_key<Bits>(score) : ~Bits{0};
}

// A candidate's place is the number of those before it. A block places 32, and its warps share out the others.
__global__ __launch_bounds__(kThreads) void count_earlier(const __grid_constant__ NmsCall call, int* order) {
  __shared__ __align__(16) uint64_t others[kThreads];
  __shared__ int places[kWarp];
  const int count = call.boxes.count;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto image = static_cast<int>(blockIdx.x / ceil_div(count, kWarp));
  const int row = static_cast<int>(blockIdx.x % ceil_div(count, kWarp)) * kWarp + lane_id();
  const auto key_of = [&](int index) {
    return index < count ? uint64_t{sort_key<uint32_t, float>(call, image, index)} << 32 | index : kLast;
  };
  if (thread < kWarp) {
    places[thread] = 0;
  }
  __syncthreads();
  const uint64_t own = key_of(row);
  uint64_t next = key_of(thread);
  int earlier = 0;
  for (int first = thread - lane_id(); first < count; first += kThreads) {
    others[thread] = next;
    next = key_of(first + kThreads + lane_id());
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kWarp; ++k) {
      earlier += others[thread / kWarp * kWarp + k] < own ? 1 : 0;
    }
    __syncwarp();
  }
  atomicAdd(places + lane_id(), earlier);
  __syncthreads();
  if (thread < kWarp && row < count) {
    order[image * count + places[thread]] = image * count + row;
  }
}

// A float32 score shares its key with the image. A float64 score fills it, and the images are sorted afterwards.
__global__ __launch_bounds__(kThreads) void write_keys(const __grid_constant__ NmsCall call, uint64_t* keys, int* order,
                                                       bool of_images) {
  const int count = call.boxes.count;
  const auto index = static_cast<int>(blockIdx.x * kThreads + threadIdx.x);
  if (index >= call.images * count) {
    return;
  }
  if (of_images) {
    keys[index] = order[index] / count;
    return;
  }
  const int image = index / count;
  keys[index] = call.double_scores
                    ? sort_key<uint64_t, double>(call, image, index % count)
                    : static_cast<uint64_t>(image) << 32 | sort_key<uint32_t, float>(call, image, index % count);
  order[index] = index;
}

Memory radix_sort(const NmsCall& call, Memory memory) {
  const int total = call.images * call.boxes.count;
  Memory spare = allocate(int64_t{sizeof(int)} * total);
  const Memory key_memory = allocate(2 * int64_t{sizeof(uint64_t)} * total);
  auto* first_keys = static_cast<uint64_t*>(key_memory.get());
  cub::DoubleBuffer<uint64_t> keys(first_keys, first_keys + total);
  cub::DoubleBuffer<int> order(static_cast<int*>(memory.get()), static_cast<int*>(spare.get()));
  const auto sort_by = [&](bool images, int bits) {
    launch_kernel(write_keys, ceil_div(total, kThreads), kThreads, 0, call, keys.Current(), order.Current(), images);
    size_t bytes = 0;
    const auto sort = [&](void* scratch) {
      check_status(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, order, total, 0, bits, current_stream()));
    };
    sort(nullptr);  // which only asks for the size
    sort(allocate(static_cast<int64_t>(bytes)).get());
  };
  const auto image_bits = static_cast<int>(c10::llvm::Log2_32_Ceil(call.images));
  sort_by(/*images=*/false, call.double_scores ? 64 : 32 + image_bits);
  if (call.double_scores && image_bits > 0) {
    sort_by(/*images=*/true, image_bits);
  }
  return std::move(order.selector == 0 ? memory : spare);
}

}  // namespace

Memory sort_candidates(const NmsCall& call, select::NmsSort sort) {
  Memory order = allocate(int64_t{sizeof(int)} * call.images * call.boxes.count);
  if (sort == select::NmsSort::Radix) {
    return radix_sort(call, std::move(order));
  }
  launch_kernel(count_earlier, call.images * ceil_div(call.boxes.count, kWarp), kThreads, 0, call,
                static_cast<int*>(order.get()));
  return order;
}

}  // namespace roi_ops::cuda
