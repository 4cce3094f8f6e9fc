// Soft NMS on CUDA. A block takes a group. Each thread lowers the scores of its own candidates and offers the greatest,
// so a kept box costs one barrier.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "soft_nms/plan.h"

namespace roi_ops::cuda {
namespace {

constexpr int kMaxWarps = select::kMaxSoftThreads / kWarp;

// The candidates that take part, from the first place of their group on. Every step reads all hulls and scores, so
// those are packed to stay in the L1 cache.
template <class Box, class T = typename Box::Value>
struct Candidates {
  Pack<T, 4>* hulls;
  Box* boxes;  // only rotated ones
  T* scores;
  int* rows;

  __device__ UprightIouBox<T> hull(int place) const {
    const Pack<T, 4> own = hulls[place];
    return {own[0], own[1], own[2], own[3], (own[2] - own[0]) * (own[3] - own[1])};  // an empty box meets nothing
  }

  __device__ Box box(int place) const {
    if constexpr (Box::kRotated) {
      return boxes[place];
    } else {
      return hull(place);
    }
  }
};

template <class T>
struct Best {
  T score;
  int place;

  // The greatest score of the warp, and its first place. Scores of +0 and more are ordered as their bits are, and
  // integers reduce in one instruction from compute capability 8.0 on.
  __device__ Best across_lanes() const {
    namespace cg = cooperative_groups;
    using Bits = std::conditional_t<sizeof(T) == 4, int, long long>;
    const auto warp = cg::tiled_partition<kWarp>(cg::this_thread_block());
    Bits own;
    memcpy(&own, &score, sizeof(own));
    const Bits most = cg::reduce(warp, own, cg::greater<Bits>());
    Best best = {0, cg::reduce(warp, own == most ? place : INT32_MAX, cg::less<int>())};
    memcpy(&best.score, &most, sizeof(most));
    return best;
  }
};

// Copies the candidates of the group that starts at `start`, in their order. Returns their places.
template <class Box, class T = typename Box::Value>
__device__ Range gather_group(const SoftNmsCall& call, const Candidates<Box>& candidates, int start) {
  __shared__ int in_warp[kMaxWarps];
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  int end = start;
  bool in_group = true;
  for (int place = start + static_cast<int>(threadIdx.x); __syncthreads_and(in_group ? 1 : 0) != 0;
       place += static_cast<int>(blockDim.x)) {
    in_group = place < call.boxes.count && call.group_at(place) == call.group_at(start);
    const int row = call.row_at(in_group ? place : start);
    const T score = call.score<T>(row);
    const Box box = load_box<Box>(call.boxes, call.format, 0, row);
    const bool takes_part = in_group && DecayRule<T>(call).admits(score) && box.area >= 0;
    const unsigned votes = __ballot_sync(kAllLanes, takes_part);
    if (lane_id() == 0) {
      in_warp[warp] = __popc(votes);
    }
    __syncthreads();
    const int through = inclusive_scan(lane_id() < static_cast<int>(blockDim.x / kWarp) ? in_warp[lane_id()] : 0);
    const int own = end + __shfl_sync(kAllLanes, through, warp) - __popc(votes) + votes_before(votes);
    end += __shfl_sync(kAllLanes, through, kWarp - 1);
    if (takes_part) {
      candidates.hulls[own] = {box.x1, box.y1, box.x2, box.y2};
      candidates.scores[own] = score;
      candidates.rows[own] = row;
      if constexpr (Box::kRotated) {
        candidates.boxes[own] = box;
      }
    }
  }
  return {start, end};
}

// Returns how many it keeps.
template <class Box, class T = typename Box::Value>
__device__ int keep_boxes(const SoftNmsCall& call, const Candidates<Box>& candidates, Range places) {
  constexpr T kGone = -1;
  __shared__ Best<T> of_warps[2][kMaxWarps];  // of this step and the next
  const DecayRule<T> rule(call);
  Box last = empty_box<Box>();
  int kept = 0;
  for (; kept < call.max_kept; ++kept) {
    Best<T> own = {kGone, 0};
#pragma unroll 1
    for (int place = places.begin + static_cast<int>(threadIdx.x); place < places.end;
         place += static_cast<int>(blockDim.x)) {
      T score = candidates.scores[place];
      if (hulls_meet(last, candidates.hull(place)) & rule.admits(score)) {
        score *= rule.weight(iou(last, candidates.box(place)));
        candidates.scores[place] = score;
      }
      own = score > own.score ? Best<T>{score, place} : own;
    }
    Best<T>* offers = of_warps[kept % 2];
    own = own.across_lanes();
    if (lane_id() == 0) {
      offers[threadIdx.x / kWarp] = own;
    }
    __syncthreads();
    const Best<T> best = offers[lesser(lane_id(), static_cast<int>(blockDim.x / kWarp) - 1)].across_lanes();
    if (!rule.admits(best.score)) {
      break;
    }
    last = candidates.box(best.place);
    if ((best.place - places.begin) % blockDim.x == threadIdx.x) {
      candidates.scores[best.place] = kGone;
      static_cast<T*>(call.new_scores)[candidates.rows[best.place]] = best.score;
    }
  }
  return kept;
}

template <class Box>
__global__ __launch_bounds__(select::kMaxSoftThreads) void decay_groups(const __grid_constant__ SoftNmsCall call,
                                                                        const __grid_constant__ Candidates<Box> all) {
  const int first = static_cast<int>(blockIdx.x) * kWarp;
  const int place = first + lane_id();
  const bool is_start = place < call.boxes.count && (place == 0 || call.group_at(place) != call.group_at(place - 1));
  for (unsigned starts = __ballot_sync(kAllLanes, is_start); starts != 0; starts &= starts - 1) {
    const Range places = gather_group(call, all, first + __ffs(static_cast<int>(starts)) - 1);
    const int kept = places.size() <= kMaxSoftGroup ? keep_boxes(call, all, places) : 0;
    if (threadIdx.x == 0) {
      atomicAdd(reinterpret_cast<unsigned long long*>(&call.totals->kept), kept);
      atomicMax(reinterpret_cast<unsigned long long*>(&call.totals->largest_group), places.size());
    }
  }
}

template <class Box, class T = typename Box::Value>
void launch(const SoftNmsCall& call, const select::CudaSoftNmsPlan& plan) {
  const int64_t count = call.boxes.count;
  const Memory memory =
      allocate(count * int64_t{sizeof(Pack<T, 4>) + (Box::kRotated ? sizeof(Box) : 0) + sizeof(T) + sizeof(int)});
  Candidates<Box> candidates = {static_cast<Pack<T, 4>*>(memory.get())};
  candidates.boxes = reinterpret_cast<Box*>(candidates.hulls + count);
  candidates.scores = reinterpret_cast<T*>(candidates.boxes + (Box::kRotated ? count : 0));
  candidates.rows = reinterpret_cast<int*>(candidates.scores + count);
  launch_kernel(decay_groups<Box>, plan.blocks, plan.threads, 0, call, candidates);
}

}  // namespace

void decay_scores(const SoftNmsCall& call, const select::CudaSoftNmsPlan& plan, c10::ScalarType dtype) {
  with_box_type(dtype == c10::kDouble, call.format, [&](auto box) { launch<decltype(box)>(call, plan); });
}

}  // namespace roi_ops::cuda
