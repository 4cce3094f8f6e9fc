// Exact greedy non-maximum suppression on CUDA, in one launch after the sort.
//
// The sorted candidates of an image are decided a chunk at a time, with one in each thread of a block. Several tasks
// share the comparisons: with the boxes kept so far, and within the chunk, which fills a bit mask. The last task to
// finish picks the chunk's boxes from that mask. So memory is linear in the boxes, and work ends with `max_kept`. Once
// many boxes are kept, a hash grid (grid.h) finds those near a candidate, which keeps the work linear too.
//
// Blocks take their tasks in order from a counter. A task thus waits only for tasks that are running, and no deadlock
// arises however few blocks the device holds at once.
#include <algorithm>

#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "nms/grid.h"
#include "nms/plan.h"
#include "nms/sort.h"

namespace roi_ops::cuda {
namespace {

constexpr int kMaxWarps = select::kMaxNmsChunk / kWarp;
constexpr int kRivalsAtOnce = 256;  // in shared memory
constexpr int kFinished = INT32_MAX;
constexpr int kTasksPerList = 32;

template <class Box>
using Grid = BoxGrid<Box, /*LevelBits=*/1, /*CellBits=*/0>;

// Of an image. It starts as zeros.
struct Progress {
  int next_task;
  unsigned arrivals;  // the finished tasks of the current chunk
  int chunks;         // that are decided, or kFinished
  int kept;
  unsigned long long levels;  // of the grid, that hold a box
};

template <class Box>
struct Scratch {
  const int* order;
  Progress* progress;    // [images]
  unsigned* dropped;     // [images, warps]: a bit for each candidate of the chunk that a kept box suppresses
  unsigned* masks;       // [images, warps, chunk]: for each candidate, a bit for each earlier one that would
  Candidate<Box>* kept;  // [images, capacity]
  int capacity;
  int tasks;  // of a chunk
  // A bucket of the grid is a linked list. Links count the kept boxes from 1, and 0 ends a list.
  int* heads;  // [images, buckets]
  int* links;  // [images, capacity]
  int buckets;
  int min_hashed;

  __device__ Scratch of_image(int64_t image, int count) const {
    const unsigned warps = blockDim.x / kWarp;
    return {order + image * count,
            progress + image,
            dropped + image * warps,
            masks + image * warps * blockDim.x,
            kept + image * capacity,
            capacity,
            tasks,
            heads + image * buckets,
            links + image * capacity,
            buckets,
            min_hashed};
  }

  // A cell is spread over several lists if there are enough tasks to follow those side by side.
  __device__ int lists_of_cell() const { return greater(tasks / kTasksPerList, 1); }
  __device__ int* head(unsigned hash, int list) const { return heads + ((hash + list) & (buckets - 1)); }
};

// A bit for each of 32 `rivals` that is set in `among` and suppresses `own`. A cheap test rules out most of them first.
template <class Box, class T>
__device__ __forceinline__ unsigned suppressors(const Candidate<Box>* rivals, unsigned among, const Candidate<Box>& own,
                                                T threshold) {
  unsigned near = 0;
#pragma unroll
  for (int k = 0; k < kWarp; ++k) {
    const bool may_share_group = static_cast<int>(rivals[k].group) == static_cast<int>(own.group);
    near |= (hulls_meet(rivals[k].box, own.box) & may_share_group) != 0 ? 1U << k : 0;
  }
  unsigned found = 0;
#pragma unroll 1
  for (near &= among; near != 0; near &= near - 1) {
    const int k = __ffs(static_cast<int>(near)) - 1;
    found |= rivals[k].suppresses(own, threshold) ? 1U << k : 0;
  }
  return found;
}

// Whether a kept box suppresses `own`, among this task's share of the lists near it.
template <class Box, class T>
__device__ __forceinline__ bool search_grid(const Scratch<Box>& scratch, int task, int kept, const Candidate<Box>& own,
                                            T threshold) {
  const int lists = scratch.lists_of_cell();
  GridLevels levels =
      own.box.area > 0 ? __ldcg(&scratch.progress->levels) & Grid<Box>::levels_near(own.box, threshold) : 0;
  int turn = scratch.tasks - 1 - task;  // lists to skip before the next that is this task's
#pragma unroll 1
  while (levels != 0) {
    const int level = 63 - __clzll(static_cast<long long>(levels));
    levels ^= GridLevels{1} << level;
    const GridCells cells = Grid<Box>::cells_near(own.box, level, threshold);
    if (ROI_OPS_RARELY(cells.count() * static_cast<float>(lists) > static_cast<float>(lesser(kept, 1 << 24)))) {
#pragma unroll 1
      for (int rank = task; rank < kept; rank += scratch.tasks) {
        if (scratch.kept[rank].suppresses(own, threshold)) {
          return true;
        }
      }
      return false;
    }
    const auto columns = static_cast<int>(cells.last.x - cells.first.x + 1);
    const int count = static_cast<int>(cells.count()) * lists;
#pragma unroll 1
    for (; turn < count; turn += scratch.tasks) {
      const int cell = turn / lists;
      const unsigned hash =
          Grid<Box>::hash(own.group, level, cells.first.y + cell / columns, cells.first.x + cell % columns);
#pragma unroll 1
      for (int link = *scratch.head(hash, turn % lists); link != 0;) {
        const Candidate<Box> rival = scratch.kept[link - 1];
        link = scratch.links[link - 1];
        if (rival.suppresses(own, threshold)) {
          return true;
        }
      }
    }
    turn -= count;
  }
  return false;
}

// The order of a list varies from run to run, but not whether it holds a box that suppresses a candidate.
template <class Box>
__device__ __forceinline__ void add_to_grid(const Scratch<Box>& scratch, int rank, const Candidate<Box>& own) {
  const int level = Grid<Box>::level_of(own.box);
  const GridLevels levels = __ldcg(&scratch.progress->levels);
  scratch.links[rank] = atomicExch(scratch.head(Grid<Box>::hash(own, level), rank % scratch.lists_of_cell()), rank + 1);
  if ((levels >> level & 1) == 0) {
    atomicOr(&scratch.progress->levels, GridLevels{1} << level);
  }
}

// One task's share of the comparisons. The first tasks take the chunk's own boxes, and the last ones the kept boxes.
template <bool Hashed, class Box, class T>
__device__ __forceinline__ void compare(const Scratch<Box>& scratch, int task, int kept, const Candidate<Box>& own,
                                        T threshold) {
  __shared__ Candidate<Box> rivals[kRivalsAtOnce];
  const auto thread = static_cast<int>(threadIdx.x);
  const int warp = thread / kWarp;
#pragma unroll 1
  for (int word = task; word < static_cast<int>(blockDim.x / kWarp); word += scratch.tasks) {
    if (warp == word) {
      rivals[lane_id()] = own;
    }
    __syncthreads();
    if (warp >= word) {
      scratch.masks[word * blockDim.x + thread] =
          suppressors(rivals, warp == word ? (1U << lane_id()) - 1 : kAllLanes, own, threshold);
    }
    __syncthreads();
  }

  const int share = ceil_div(kept, scratch.tasks * kWarp) * kWarp;
  const bool searches = Hashed && kept >= scratch.min_hashed;
  const int end = searches ? 0 : lesser((scratch.tasks - task) * share, kept);
  bool dropped = searches && search_grid(scratch, task, kept, own, threshold);
#pragma unroll 1
  for (int first = (scratch.tasks - task - 1) * share; first < end; first += kRivalsAtOnce) {
    if (thread < kRivalsAtOnce) {
      rivals[thread] = first + thread < end ? scratch.kept[first + thread] : Candidate<Box>{empty_box<Box>()};
    }
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < lesser(end - first, kRivalsAtOnce) && !dropped; k += kWarp) {
      dropped = suppressors(rivals + k, kAllLanes, own, threshold) != 0;
    }
    __syncthreads();
  }
  if (const unsigned votes = __ballot_sync(kAllLanes, dropped); lane_id() == 0 && votes != 0) {
    atomicOr(scratch.dropped + warp, votes);
  }
}

struct Choice {
  bool keeps;  // this thread's candidate
  int before;  // how many of the chunk's earlier ones are kept
  int total;
};

// A box is kept if no earlier kept box suppresses it. Applying that rule to all at once, until nothing changes, gives
// the greedy result in as many rounds as the longest chain of boxes that suppress one another.
__device__ __noinline__ Choice choose(const unsigned* masks, unsigned* dropped, bool present) {
  __shared__ __align__(16) unsigned keeps_of_warp[kMaxWarps];
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  unsigned mask[kMaxWarps];
#pragma unroll
  for (int word = 0; word < kMaxWarps; ++word) {
    mask[word] = word <= warp ? __ldcg(&masks[word * blockDim.x + threadIdx.x]) : 0;
  }
  const bool eligible = present && (__ldcg(dropped + warp) >> lane_id() & 1) == 0;
  bool keeps = eligible;
  for (bool changed = true; changed;) {
    if (const unsigned votes = __ballot_sync(kAllLanes, keeps); lane_id() == 0) {
      keeps_of_warp[warp] = votes;
    }
    __syncthreads();
    unsigned kept_rivals = 0;
#pragma unroll
    for (int word = 0; word < kMaxWarps; ++word) {
      kept_rivals |= mask[word] & keeps_of_warp[word];
    }
    const bool kept_before = keeps;
    keeps = eligible && kept_rivals == 0;
    changed = __syncthreads_or(keeps != kept_before ? 1 : 0) != 0;
  }
  if (lane_id() == 0) {
    dropped[warp] = 0;
  }
  const int count = lane_id() < static_cast<int>(blockDim.x / kWarp) ? __popc(keeps_of_warp[lane_id()]) : 0;
  const int through = inclusive_scan(count);
  return {keeps, __shfl_sync(kAllLanes, through - count, warp) + votes_before(keeps_of_warp[warp]),
          __shfl_sync(kAllLanes, through, kWarp - 1)};
}

// Runs `work` in the block's first thread, and gives every thread its result.
template <class Work>
__device__ __forceinline__ int in_first_thread(const Work& work) {
  __shared__ int result;
  __syncthreads();
  if (threadIdx.x == 0) {
    result = work();
  }
  __syncthreads();
  return result;
}

template <class Box, bool Hashed, class T = typename Box::Value>
__global__ __launch_bounds__(select::kMaxNmsChunk) void suppress_chunks(const __grid_constant__ NmsCall call,
                                                                        const __grid_constant__ Scratch<Box> all) {
  const int count = call.boxes.count;
  const auto image = static_cast<int>(blockIdx.x / all.tasks);
  const Scratch<Box> scratch = all.of_image(image, count);
  volatile Progress& progress = *scratch.progress;
  const unsigned last_task = scratch.tasks - 1;
  while (true) {
    const int ticket = in_first_thread([&] { return atomicAdd(&scratch.progress->next_task, 1); });
    const int chunk = ticket / scratch.tasks;
    const int first = chunk * static_cast<int>(blockDim.x);
    if (first >= count) {
      return;
    }
    const int place = first + static_cast<int>(threadIdx.x);
    const int row = scratch.order[lesser(place, count - 1)] - image * count;
    const bool takes_part = place < count && call.takes_part(call.score(image, row));
    const Candidate<Box> own = takes_part ? Candidate<Box>::load(call, image, row) : Candidate<Box>{empty_box<Box>()};

    const int kept = in_first_thread([&] {
      int decided = progress.chunks;
      while (decided < chunk) {
        decided = progress.chunks;
      }
      __threadfence();
      return decided == kFinished ? -1 : progress.kept;
    });
    if (kept < 0) {
      return;
    }
    compare<Hashed>(scratch, ticket % scratch.tasks, kept, own, static_cast<T>(call.iou_threshold));
    __threadfence();
    if (in_first_thread([&] { return atomicInc(&scratch.progress->arrivals, last_task) == last_task ? 1 : 0; }) == 0) {
      continue;
    }

    __threadfence();
    const Choice choice = choose(scratch.masks, scratch.dropped, takes_part && own.is_finite());
    const int total = lesser(kept + choice.total, call.max_kept);
    const bool finished = __syncthreads_or(!takes_part || place == count - 1 ? 1 : 0) != 0 || total == call.max_kept;
    if (const int rank = kept + choice.before; choice.keeps && rank < total) {
      call.indices[int64_t{image} * call.max_kept + rank] = row;
      if (!finished) {
        scratch.kept[rank] = own;
      }
      if (Hashed && !finished && own.box.area > 0) {
        add_to_grid(scratch, rank, own);
      }
    }
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
      call.counts[image] = total;
      progress.kept = total;
      __threadfence();
      progress.chunks = finished ? kFinished : chunk + 1;
    }
  }
}

template <class Box>
void launch(const NmsCall& call, const select::CudaNmsPlan& plan) {
  const Memory order = sort_candidates(call, plan.sort);
  const int64_t images = call.images;
  const int64_t words = images * (plan.chunk / kWarp);
  const int capacity = call.boxes.count > plan.chunk ? std::min(call.max_kept, call.boxes.count) : 0;
  const auto cleared_bytes =
      static_cast<int64_t>(images * sizeof(Progress) + words * sizeof(unsigned) + images * plan.buckets * sizeof(int));
  const int64_t links = plan.buckets > 0 ? images * capacity : 0;
  const Memory memory = allocate(images * capacity * int64_t{sizeof(Candidate<Box>)} + cleared_bytes +
                                 (words * plan.chunk + links) * int64_t{sizeof(unsigned)});
  auto* kept = static_cast<Candidate<Box>*>(memory.get());
  auto* progress = reinterpret_cast<Progress*>(kept + images * capacity);
  auto* dropped = reinterpret_cast<unsigned*>(progress + images);
  auto* heads = reinterpret_cast<int*>(dropped + words);
  int* first_link = heads + images * plan.buckets;
  const Scratch<Box> scratch = {static_cast<const int*>(order.get()),
                                progress,
                                dropped,
                                reinterpret_cast<unsigned*>(first_link + links),
                                kept,
                                capacity,
                                plan.tasks,
                                heads,
                                first_link,
                                plan.buckets,
                                plan.min_hashed};

  cudaStream_t stream = current_stream();
  check_status(cudaMemsetAsync(progress, 0, cleared_bytes, stream));
  check_status(cudaMemsetAsync(call.indices, 0xff, images * call.max_kept * sizeof(int64_t), stream));  // to -1
  const auto kernel = plan.buckets > 0 ? suppress_chunks<Box, true> : suppress_chunks<Box, false>;
  launch_kernel(kernel, grid_of(images * plan.tasks), plan.chunk, 0, call, scratch);
}

}  // namespace

void suppress(const NmsCall& call, const select::CudaNmsPlan& plan, c10::ScalarType dtype) {
  with_box_type(dtype == c10::kDouble, call.format, [&](auto box) { launch<decltype(box)>(call, plan); });
}

}  // namespace roi_ops::cuda
