// Box IoU on CUDA. A block computes a tile of the result from boxes in shared memory. Few rotated pairs meet, and each
// of those is costly, so they are queued first and then shared out evenly.
#include "core/cuda/runtime.h"
#include "iou/plan.h"

namespace roi_ops::cuda {
namespace {

using select::kIouThreads;

template <class Box, class Result, class T = typename Box::Value>
__global__ __launch_bounds__(kIouThreads) void pairwise_iou(const __grid_constant__ IouCall call, PerAxis<int> tile,
                                                            PerAxis<unsigned> tiles) {
  // The sides of a tile add up to the most when one of them is as long as it may be.
  __shared__ Box boxes[kIouThreads + select::kMaxIouTile / kIouThreads];
  __shared__ uint16_t queue[Box::kRotated ? select::kMaxIouTile : 1];
  __shared__ int queued;
  const auto thread = static_cast<int>(threadIdx.x);
  const int64_t image = blockIdx.x / tiles.x / tiles.y;
  const int top = static_cast<int>(blockIdx.x / tiles.x % tiles.y) * tile.y;
  const int left = static_cast<int>(blockIdx.x % tiles.x) * tile.x;
  const PerAxis<int> size = {lesser(tile.y, call.first.count - top), lesser(tile.x, call.second.count - left)};
  const Box* first = boxes;
  const Box* second = boxes + size.y;
#pragma unroll 1
  for (int k = thread; k < size.y + size.x; k += kIouThreads) {
    boxes[k] = load_box<Box>(k < size.y ? call.first : call.second, call.format, image,
                             k < size.y ? top + k : left + k - size.y);
  }
  if (thread == 0) {
    queued = 0;
  }
  __syncthreads();

  const int64_t pitch = call.second.count;
  Result* result = static_cast<Result*>(call.result) + (image * call.first.count + top) * pitch + left;
  const int shift = __ffs(tile.x) - 1;
  if (const int column = thread & (tile.x - 1); column < size.x) {
    const UprightIouBox<T> own = second[column];
#pragma unroll 4
    for (int row = thread >> shift; row < size.y; row += kIouThreads >> shift) {
      const UprightIouBox<T> other = first[row];
      if (Box::kRotated && hulls_meet(other, own)) {
        queue[atomicAdd(&queued, 1)] = row * kIouThreads + column;
      }
      // Writing the queued pairs too keeps the sectors whole.
      result[row * pitch + column] = Box::kRotated ? iou_apart(other, own) : iou(other, own, call.over_first);
    }
  }
  if constexpr (Box::kRotated) {
    __syncthreads();
    for (int k = thread; k < queued; k += kIouThreads) {
      const int row = queue[k] / kIouThreads;
      const int column = queue[k] % kIouThreads;
      result[row * pitch + column] = iou(first[row], second[column], call.over_first);
    }
  }
}

template <class Box, class Result>
__global__ __launch_bounds__(kIouThreads) void aligned_iou(const __grid_constant__ IouCall call) {
  const auto row = static_cast<int>(blockIdx.x * kIouThreads + threadIdx.x);
  if (row < call.first.count) {
    static_cast<Result*>(call.result)[row] = iou(load_box<Box>(call.first, call.format, 0, row),
                                                 load_box<Box>(call.second, call.format, 0, row), call.over_first);
  }
}

}  // namespace

void box_iou(const IouCall& call, const select::IouPlan& plan, c10::ScalarType dtype) {
  const unsigned blocks = grid_of(call.images * plan.tasks());
  with_iou_types(dtype == c10::kDouble, call, [&](auto box, auto result) {
    using Box = decltype(box);
    using Result = decltype(result);
    if (call.aligned) {
      launch_kernel(aligned_iou<Box, Result>, blocks, kIouThreads, 0, call);
    } else {
      launch_kernel(pairwise_iou<Box, Result>, blocks, kIouThreads, 0, call, plan.tile,
                    PerAxis<unsigned>{grid_of(plan.tiles.y), grid_of(plan.tiles.x)});
    }
  });
}

}  // namespace roi_ops::cuda
