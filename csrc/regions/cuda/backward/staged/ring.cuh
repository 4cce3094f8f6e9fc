// The ring buffer in shared memory through which one warp of staged.cu feeds the others.
#pragma once

#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline_primitives.h>

#include <cuda/barrier>

#include "core/cuda/warp.cuh"
#include "regions/plan/backward.h"

namespace roi_ops::cuda {

using select::kStagedChannels;
using select::kStagedTile;
using select::StagedTiling;
using select::Staging;

constexpr int kQuad = 4;  // pixels in a vector
constexpr int kConsumers = select::kStagedWarps;
constexpr int kRowQuads = kStagedTile.y / kQuad;
static_assert(kStagedTile.x == kConsumers * kQuad);

using Quad = Pack<float, kQuad>;

// NOLINTNEXTLINE(performance-enum-size): a header of four words is one load
enum class Message : int {
  Patch,             // some whole rows of the bins of one box, to add
  LastPatchOfBlock,  // the same, after which a block of terms ends (core/blocked_sum.h)
  EndOfTile,
  EndOfWork,
};

struct alignas(16) StageHeader {
  Message message;
  int rows;       // of a patch
  int first_bin;  // of a patch, in row-major order
  int channel;    // at the end of a tile: its first
};

struct alignas(16) EndOfTile {
  BlockTile tile;
  int split;
  int slice;
};

// It is followed by the weights of the patch's columns of bins, for one consumer after another, and from
// StagedTiling::gradient_offset on by the incoming gradient.
struct alignas(16) Stage {
  ROI_OPS_INLINE static constexpr int start_of_run(int channel) {
    return channel * select::kStagedRunBytes + channel / 4 * select::kPackBytes;
  }

  StageHeader header;
  EndOfTile end;
  Quad down[select::kMaxPatchBinRows][kRowQuads];  // the weights of each row of bins on the rows of the tile

  __device__ Quad* across() { return reinterpret_cast<Quad*>(this + 1); }
  __device__ unsigned char* gradient(const StagedTiling& tiling) {
    return reinterpret_cast<unsigned char*>(this) + tiling.gradient_offset;
  }
};
static_assert(sizeof(Stage) == select::kStageHeaderBytes);

// Of aligned vectors, from global to shared memory.
struct Copy {
  void* to;
  const void* from;
  int bytes;
};

struct RingBarriers {
  using Barrier = ::cuda::barrier<::cuda::thread_scope_block>;

  Barrier full[select::kMaxStages];
  Barrier empty[select::kMaxStages];
};

// Makes this thread's writes, such as the start of a barrier, visible to the copy engine.
__device__ __forceinline__ void fence_for_bulk_copies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async;" ::: "memory");
#endif
}

// One warp's place in the ring.
class RingCursor {
 public:
  __device__ RingCursor(RingBarriers& barriers, unsigned char* stages) : barriers_(barriers), stages_(stages) {}

  __device__ Stage& wait_until_empty(const StagedTiling& tiling) {
    if (laps_ > 0) {
      wait(barriers_.empty[index_], laps_ % 2 == 0);
    }
    return stage(tiling);
  }

  // The stage will count as full only once the asynchronous copies that the lanes have started are there too.
  __device__ void include_copies_of_lanes() { __pipeline_arrive_on(native(barriers_.full[index_])); }

  // Fills the stage, and goes on to the next. From compute capability 9.0 on, each of `copies` is one instruction.
  template <class... Copies>
  __device__ __forceinline__ void send(const StagedTiling& tiling, StageHeader header, Copies... copies) {
#if __CUDA_ARCH__ >= 900
    __syncwarp();
    int elected = 0;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.s32 %0, 1, 0, p; }" : "=r"(elected));
    if (elected != 0) {
      const auto address = [](const void* shared) { return static_cast<unsigned>(__cvta_generic_to_shared(shared)); };
      const unsigned full = address(barriers_.full + index_);
      [[maybe_unused]] const auto start = [&](Copy copy) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         address(copy.to)),
                     "l"(copy.from), "r"(copy.bytes), "r"(full)
                     : "memory");
      };
      stage(tiling).header = header;
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full), "r"((0 + ... + copies.bytes))
                   : "memory");
      (start(copies), ...);
    }
#else
    [[maybe_unused]] const auto start = [](Copy copy) {
#pragma unroll 4
      for (int k = lane_id(); k < copy.bytes / select::kPackBytes; k += kWarp) {
        __pipeline_memcpy_async(static_cast<uint4*>(copy.to) + k, static_cast<const uint4*>(copy.from) + k,
                                select::kPackBytes);
      }
    };
    (start(copies), ...);
    include_copies_of_lanes();
    __syncwarp();
    if (lane_id() == 0) {
      stage(tiling).header = header;
      arrive(barriers_.full[index_]);
    }
#endif
    advance(tiling);
  }

  __device__ Stage& wait_until_full(const StagedTiling& tiling) {
    wait(barriers_.full[index_], laps_ % 2 != 0);
    return stage(tiling);
  }

  __device__ void mark_empty(const StagedTiling& tiling) {
    arrive(barriers_.empty[index_]);
    advance(tiling);
  }

 private:
  __device__ static __mbarrier_t* native(RingBarriers::Barrier& barrier) {
    return reinterpret_cast<__mbarrier_t*>(&barrier);
  }

  // The barrier's own functions read a clock and test for a cluster, which takes longer than a small patch.
  __device__ static void wait(RingBarriers::Barrier& barrier, bool parity) {
#if __CUDA_ARCH__ >= 900
    constexpr unsigned kSleepNanoseconds = 10000;
    while (!__mbarrier_try_wait_parity(native(barrier), parity, kSleepNanoseconds)) {
    }
#else
    barrier.wait_parity(parity);
#endif
  }

  __device__ static void arrive(RingBarriers::Barrier& barrier) {
#if __CUDA_ARCH__ >= 900
    __mbarrier_arrive(native(barrier));
#else
    static_cast<void>(barrier.arrive());
#endif
  }

  __device__ Stage& stage(const StagedTiling& tiling) const {
    const int offset = index_ * tiling.stage_bytes;
    return *reinterpret_cast<Stage*>(stages_ + offset);
  }

  __device__ void advance(const StagedTiling& tiling) {
    if (++index_ == tiling.stages) {
      index_ = 0;
      ++laps_;
    }
  }

  RingBarriers& barriers_;
  unsigned char* stages_;
  int index_ = 0;
  unsigned laps_ = 0;
};

}  // namespace roi_ops::cuda
