// The gradient of maps with many channels, with no copy in another layout. Like gather/gather.cuh it writes
// each element once, and the order of every sum follows from the boxes alone.
//
// A block goes through tiles of 8 × 16 pixels and 64 channels. One warp is its producer (producer.cuh): it copies the
// incoming gradient of the tile's bins, and their weights (weights.cuh), to a ring buffer in shared memory (ring.cuh).
// The other warps are consumers, which load nothing from global memory and so never queue behind their own stores. Each
// keeps four columns of the tile in registers, with two channels in a lane. It sums each row of bins across, and
// spreads those sums down the rows of the tile. For contiguous maps they then transpose the tile together, to write
// whole rows.
#include "core/cuda/dependent_launch.cuh"
#include "regions/cuda/backward/staged/gradient.cuh"
#include "regions/cuda/backward/staged/producer.cuh"
#include "regions/cuda/kernels.h"

namespace roi_ops::cuda {
namespace {

constexpr int kConsumerThreads = kConsumers * kWarp;
constexpr int kTileArea = kStagedTile.y * kStagedTile.x;
static_assert(kConsumerThreads == kTileArea);

// Half of the channels of a tile. The padding avoids bank conflicts.
using Transposed = float[kWarp][kTileArea + kQuad];

// As __syncthreads_or, but without the producer.
__device__ __forceinline__ bool sync_consumers(bool vote = false) {
  int any = 0;
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; bar.red.or.pred p, 1, %2, p; selp.s32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(vote ? 1 : 0), "n"(kConsumerThreads)
               : "memory");
  return any != 0;
}

// A lane's share of the tile.
struct TileSums {
  static constexpr int kTiles = kConsumers;
  static constexpr int kPixels = kStagedTile.y * kQuad;
  static constexpr int kValues = kLaneChannels * kPixels;

  float values[kValues];  // [channel][row][column]

  template <class S, Staging Kind>
  __device__ __forceinline__ void add(const Pooling& pooling, const StagedTiling& tiling, StageHeader header,
                                      Stage& stage, unsigned columns, unsigned rows) {
    const int first = __ffs(static_cast<int>(columns)) - 1;
    const int count = kWarp - __clz(static_cast<int>(columns)) - first;
    const int top = (__ffs(static_cast<int>(rows)) - 1) / kRowQuads;
    const Rows<StagedGradient<S, Kind>> patch = {{pooling, stage.gradient(tiling), header.first_bin, {top, first}},
                                                 stage.across() + (threadIdx.x / kWarp * tiling.weighted.x + first),
                                                 count,
                                                 stage.down[top],
                                                 rows >> kRowQuads * top};
    count <= 2 ? (count == 1 ? add_rows<1>(patch) : add_rows<2>(patch))
               : (count == 3 ? add_rows<3>(patch) : add_rows<kMostAtOnce>(patch));
  }

  template <class S, class Gradient>
  __device__ __forceinline__ void write_channels_last(const Map& map, const BlockTile& tile, int channel) const {
    constexpr int kTogether = Gradient::kChannelsLast ? kLaneChannels : 1;
    const int left = tile.left + static_cast<int>(threadIdx.x / kWarp) * kQuad;
    S* row = map.pixels.at<S>(tile.image(), channel + lane_id() * Gradient::kSteps.lane, tile.top, left);
#pragma unroll
    for (int y = 0; y < kStagedTile.y; ++y, row = opaque_pointer(row + map.pixels.row)) {
      S* pixel = row;
#pragma unroll
      for (int x = 0; x < kQuad; ++x, pixel += map.pixels.column) {
        const float own[kLaneChannels] = {values[y * kQuad + x], values[kPixels + y * kQuad + x]};
#pragma unroll
        for (int c = 0; c < kLaneChannels; c += kTogether) {
          if (tile.top + y < map.size.y && left + x < map.size.x) {
            store_pack<kTogether>(pixel + ptrdiff_t{c} * kWarp, own + c);
          }
        }
      }
    }
  }

  // All consumers call it together.
  template <class S, class Gradient>
  __device__ __forceinline__ void write_planes(const Map& map, const BlockTile& tile, int channel,
                                               Transposed& transposed) const {
    constexpr ChannelSteps kSteps = Gradient::kSteps;
#pragma unroll
    for (int c = 0; c < kLaneChannels; ++c, channel += kSteps.own) {
      sync_consumers();
#pragma unroll
      for (int y = 0; y < kStagedTile.y; ++y) {
        const float* own = values + (c * kPixels + y * kQuad);
        *reinterpret_cast<float4*>(&transposed[lane_id()][y * kStagedTile.x + threadIdx.x / kWarp * kQuad]) = {
            own[0], own[1], own[2], own[3]};
      }
      sync_consumers();
      // Gradient maps are dense and freshly allocated, so only their width can misalign a vector.
      map.size.x % kQuad == 0 ? copy_out<kQuad, kSteps.lane, S>(map, tile, channel, transposed)
                              : copy_out<1, kSteps.lane, S>(map, tile, channel, transposed);
    }
  }

 private:
  static constexpr int kMostAtOnce = 4;  // columns of bins

  // The part of a patch that gives weight to a warp's pixels.
  template <class Gradient>
  struct Rows {
    Gradient gradient;
    const Quad* across;
    int columns;
    const Quad* down;
    unsigned quads;  // a bit for each of `down` that is not all zeros
  };

  // The loads of the first Columns of a row are in flight together.
  template <int Columns, class Gradient>
  __device__ __forceinline__ void add_rows(Rows<Gradient> patch) {
#pragma unroll 1
    for (; patch.quads != 0; patch.quads >>= kRowQuads, patch.gradient.next_row(), patch.down += kRowQuads) {
      Quad down[kRowQuads];
#pragma unroll
      for (int q = 0; q < kRowQuads; ++q) {
        down[q] = patch.down[q];
      }
      float row[kLaneChannels][kQuad];
      const auto add_column = [&](int j, bool is_first) {
        const Quad weights = patch.across[j];
        const auto gradients = patch.gradient[j];
#pragma unroll
        for (int c = 0; c < kLaneChannels; ++c) {
          const float gradient = widened(gradients.values[c]);
#pragma unroll
          for (int x = 0; x < kQuad; ++x) {
            row[c][x] = is_first ? gradient * weights[x] : fma(gradient, weights[x], row[c][x]);
          }
        }
      };
#pragma unroll
      for (int j = 0; j < Columns; ++j) {
        add_column(j, j == 0);
      }
#pragma unroll 1
      for (int j = Columns; Columns == kMostAtOnce && j < patch.columns; ++j) {
        add_column(j, false);
      }
#pragma unroll
      for (int half = 0; half < kRowQuads; ++half) {
        if ((patch.quads >> half & 1) != 0) {
          asm volatile("");  // keeps the branch, where predicated instructions would save nothing
#pragma unroll
          for (int n = 0; n < kLaneChannels * kQuad * kQuad; ++n) {
            const int c = n / (kQuad * kQuad);
            float& sum = values[c * kPixels + half * kQuad * kQuad + n % (kQuad * kQuad)];
            sum = fma(down[half][n / kQuad % kQuad], row[c][n % kQuad], sum);
          }
        }
      }
    }
  }

  // Neighbouring threads write neighbouring vectors of a row.
  template <int Width, int LaneStep, class S>
  __device__ __forceinline__ static void copy_out(const Map& map, const BlockTile& tile, int channel,
                                                  const Transposed& transposed) {
    const auto pixel = static_cast<int>(threadIdx.x * Width % kTileArea);
    const auto own = static_cast<int>(threadIdx.x * Width / kTileArea);
    const PerAxis<int> at = {tile.top + pixel / kStagedTile.x, tile.left + pixel % kStagedTile.x};
    if (at.y >= map.size.y || at.x >= map.size.x) {
      return;
    }
    const int64_t step = map.pixels.channel * Width * LaneStep;
    S* to = map.pixels.at<S>(tile.image(), channel + own * LaneStep, at.y, at.x);
#pragma unroll 8
    for (int c = 0; c < kWarp; c += Width, to = opaque_pointer(to + step)) {
      const auto pack = *reinterpret_cast<const Pack<float, Width>*>(transposed[own + c] + pixel);
      store_pack<Width>(to, pack.values);
    }
  }
};

// A bit for each lane whose vector is not all zeros. After a vote, the compiler knows that all lanes branch alike.
__device__ __forceinline__ unsigned with_weight(Quad own, bool exists) {
  return __ballot_sync(kAllLanes, exists & ((own[0] + own[1]) + (own[2] + own[3]) != 0));
}

template <class S, Staging Kind>
__device__ __forceinline__ void consume(const Pooling& pooling, const Schedule<float>& schedule,
                                        const StagedTiling& tiling, RingCursor ring, Transposed& transposed) {
  const int bin_columns = tiling.weighted.x;
  for (;;) {
    TileSums sums;
    set_to_zero(sums.values);
    BlockTotals<TileSums::kValues> totals;
    BlockedSums<float, TileSums::kValues> blocks(totals);
    Stage* stage = nullptr;
    StageHeader header;
    for (;; ring.mark_empty(tiling)) {
      stage = &ring.wait_until_full(tiling);
      header = stage->header;
      const Quad across = stage->across()[threadIdx.x / kWarp * bin_columns + lesser(lane_id(), bin_columns - 1)];
      const Quad down = stage->down[lane_id() / kRowQuads % select::kMaxPatchBinRows][lane_id() % kRowQuads];
      const unsigned columns = with_weight(across, lane_id() < bin_columns);
      const unsigned rows = with_weight(down, lane_id() < kRowQuads * header.rows);
      if (header.message >= Message::EndOfTile) {
        break;
      }
      if (columns != 0 && rows != 0) {
        sums.add<S, Kind>(pooling, tiling, header, *stage, columns, rows);
      }
      if (ROI_OPS_RARELY(header.message == Message::LastPatchOfBlock)) {
        blocks.count(sums.values, kBlockTerms);
      }
    }
    if (header.message == Message::EndOfWork) {
      return;
    }
    blocks.finish(sums.values);
    const auto [tile, split, slice] = stage->end;
    ring.mark_empty(tiling);
    if (tile.splits <= 1 || reduce_splits(schedule, tile, split, slice, sums, sync_consumers)) {
      using Gradient = StagedGradient<S, Kind>;
      const Map& map = pooling.maps[tile.map()];
      map.pixels.channel == 1 ? sums.write_channels_last<S, Gradient>(map, tile, header.channel)
                              : sums.write_planes<S, Gradient>(map, tile, header.channel, transposed);
    }
  }
}

// The bounds leave each thread 128 registers, with which three blocks fit on a multiprocessor.
template <class S, Staging Kind>
__global__ __launch_bounds__(256, 2) void sum_staged(const __grid_constant__ Pooling pooling,
                                                     const __grid_constant__ Schedule<float> schedule,
                                                     const __grid_constant__ StagedTiling tiling,
                                                     const __grid_constant__ WeightTable weights) {
  __shared__ __align__(16) Transposed transposed;
  __shared__ __align__(8) unsigned char of_barriers[sizeof(RingBarriers)];
  extern __shared__ __align__(128) unsigned char stages[];
  static_assert(sizeof(transposed) + sizeof(RingBarriers) <= select::kStagedFixedBytes);
  auto& barriers = reinterpret_cast<RingBarriers&>(of_barriers);
  if (threadIdx.x < select::kMaxStages) {
    init(barriers.full + threadIdx.x, 1);
    init(barriers.empty + threadIdx.x, kConsumerThreads);
  }
  fence_for_bulk_copies();
  __syncthreads();
  wait_for_previous_kernel();
  if (threadIdx.x < kConsumerThreads) {
    consume<S, Kind>(pooling, schedule, tiling, {barriers, stages}, transposed);
  } else {
    fence_for_bulk_copies();
    Producer<S, Kind>(pooling, schedule, tiling, weights, {barriers, stages}).run();
  }
}

template <class S, Staging Kind>
void launch_staged(const Pooling& pooling, const Schedule<float>& schedule, const select::CudaBackwardPlan& plan,
                   const WeightTable& weights) {
  allow_shared_bytes(sum_staged<S, Kind>, plan.max_shared_bytes);
  launch_dependent<sum_staged<S, Kind>>(true, {plan.blocks, kConsumerThreads + kWarp, plan.shared_bytes}, pooling,
                                        schedule, plan.staged, weights);
}

}  // namespace

void gather_staged(const Pooling& pooling, const select::CudaBackwardPlan& plan, c10::ScalarType dtype) {
  WeightTable weights(plan.staged.weighted, plan.staged.tiles);
  const int64_t boxes = pooling.boxes.count;
  const Memory of_weights =
      allocate(boxes * static_cast<int64_t>(weights.per_box * sizeof(Quad) + weights.tile_rows * sizeof(Range) +
                                            sizeof(unsigned)));
  weights.quads = static_cast<Quad*>(of_weights.get());
  weights.bin_rows = reinterpret_cast<Range*>(weights.quads + boxes * weights.per_box);
  weights.groups = reinterpret_cast<unsigned*>(weights.bin_rows + boxes * weights.tile_rows);
  Schedule<float> schedule;
  const auto memory = make_schedule(pooling, plan, schedule, &weights);
  with_float32_sums(dtype, [&](auto stored) {
    using S = decltype(stored);
    const Staging staging = plan.staged.staging;
    const auto launch = staging == Staging::WholeBoxes   ? launch_staged<S, Staging::WholeBoxes>
                        : staging == Staging::WithArgmax ? launch_staged<S, Staging::WithArgmax>
                        : staging == Staging::Runs       ? launch_staged<S, Staging::Runs>
                                                         : launch_staged<S, Staging::ChannelsLast>;
    launch(pooling, schedule, plan, weights);
  });
}

}  // namespace roi_ops::cuda
