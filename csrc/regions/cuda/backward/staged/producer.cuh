// The warp of staged.cu that takes tiles, finds their boxes, and copies what the other warps need to shared memory.
#pragma once

#include "core/blocked_sum.h"
#include "regions/cuda/backward/gather/splits.cuh"
#include "regions/cuda/backward/staged/weights.cuh"

namespace roi_ops::cuda {

template <class S, Staging Kind>
class Producer {
 public:
  __device__ Producer(const Pooling& pooling, const Schedule<float>& schedule, const StagedTiling& tiling,
                      const WeightTable& weights, RingCursor ring)
      : pooling_(pooling), schedule_(schedule), tiling_(tiling), weights_(weights), ring_(ring) {}

  // A task is one slice of channels of a tile, and a counter hands them out. Those of split and of busy tiles are long,
  // and start early, with some short ones between them to keep the memory busy. Memory is written faster in order, so
  // tasks go slice by slice in contiguous maps, and tile by tile in channels_last.
  __device__ __forceinline__ void run() {
    constexpr bool kMostlyWrites = Kind == Staging::WholeBoxes;  // since it has the least to read and to compute
    constexpr unsigned kMostBetween = kMostlyWrites ? 4 : kWholeBoxes ? 3 : 1;
    unsigned ticket = take_ticket();  // while the totals are on their way
    const auto tiles = static_cast<unsigned>(schedule_.grid.total(pooling_));
    const unsigned splits = schedule_.totals->splits;
    const unsigned early_items = splits + schedule_.totals->busy_tiles;
    const unsigned early_tasks = early_items * schedule_.slices;
    // The early tasks have all started before three quarters, or a half, of the others have.
    const unsigned period = 1 + lesser(tiles * (kMostlyWrites ? 3 : 2) / greater(early_items, 1U) / 4, kMostBetween);
    while (true) {
      const unsigned task = __shfl_sync(kAllLanes, ticket, 0);
      if (task >= early_tasks + tiles * schedule_.slices) {
        break;
      }
      const bool is_early = task % period == 0 && task / period < early_tasks;
      const unsigned number = is_early ? task / period : task - lesser(task / period + 1, early_tasks);
      const unsigned item =
          tiling_.slices_fastest ? number / schedule_.slices : number % (is_early ? early_items : tiles);
      const unsigned slice =
          tiling_.slices_fastest ? number % schedule_.slices : number / (is_early ? early_items : tiles);
      // Coarse maps have more to compute. First, they leave short tasks for the end. Last, they let the writes drain.
      split_ = !is_early       ? TileSplit{static_cast<int>(kMostlyWrites ? item : tiles - 1 - item), 0}
               : item < splits ? schedule_.splits[item]
                               : TileSplit{schedule_.busy_tiles[item - splits], 0};
      const int listed = lane_id() < schedule_.box_list_size ? listed_box(lane_id()) : 0;
      tile_ = schedule_.block_tiles[split_.block_tile];
      if (is_early || tile_.splits == 0) {
        send_tile(static_cast<int>(slice), listed);
      }
      ticket = take_ticket();
    }
    ring_.wait_until_empty(tiling_);
    ring_.send(tiling_, {Message::EndOfWork});
  }

 private:
  static constexpr int kPerVector = select::kPackBytes / sizeof(S);
  static constexpr bool kWholeBoxes = Kind == Staging::WholeBoxes || Kind == Staging::WithArgmax;
  static constexpr int kNoBox = -1;

  __device__ unsigned take_ticket() const {
    return lane_id() == 0 ? atomicAdd(&schedule_.totals->started_tasks, 1) : 0;
  }

  __device__ int listed_box(int index) const {
    return schedule_.box_lists[int64_t{split_.block_tile} * schedule_.box_list_size + index];
  }

  // The row of the box at a place, if it meets the tile.
  __device__ __forceinline__ int box_at(int place) const {
    const bool sorted = schedule_.kind == ScheduleKind::Sorted;
    const int index = sorted ? place : schedule_.lists.index_at(place);
    if (!schedule_.footprints[index].meets(
            {{tile_.top, tile_.top + kStagedTile.y}, {tile_.left, tile_.left + kStagedTile.x}})) {
      return kNoBox;
    }
    return sorted ? schedule_.boxes[place].row : weights_.groups[index] == tile_.group ? index : kNoBox;
  }

  // `listed` is the lane's entry in the schedule's list of the tile's boxes, which holds them all if they are few.
  __device__ __forceinline__ void send_tile(int slice, int listed) {
    const bool is_listed = tile_.box_count <= schedule_.box_list_size;
    SplitShare share(tile_, split_.split);
    share.places = is_listed ? Range{0, tile_.box_count} : share.places;
    const PerAxis<int> tile = {tile_.top / kStagedTile.y, tile_.left / kStagedTile.x};
    // The last slice overlaps the one before if it must. Both write the same bits there.
    const int channel = lesser(slice * kStagedChannels, pooling_.channels - kStagedChannels);
    const S* gradient = opaque_pointer(pooling_.pooled.at<const S>(0, channel, 0, 0));
    const PerAxis<const Quad*> weights = {opaque_pointer(weights_.of(0, Dim::Y, tile.y)),
                                          opaque_pointer(weights_.of(0, Dim::X, tile.x))};
    int terms = 0;
#pragma unroll 1
    for (int first = share.places.begin; first < share.places.end; first += kWarp * share.step) {
      const int index = first + lane_id() * share.step;
      const int own = index >= share.places.end ? kNoBox
                      : !is_listed              ? box_at(index)
                      : first == 0              ? listed
                                                : listed_box(index);
      Range own_rows = {0, own == kNoBox ? 0 : pooling_.sampling.bins.y};
      if (!kWholeBoxes && own != kNoBox) {
        own_rows = weights_.bin_rows[weights_.tile_rows * int64_t{own} + tile.y];
      }
#pragma unroll 1
      for (unsigned owners = __ballot_sync(kAllLanes, !own_rows.empty()); owners != 0; owners &= owners - 1) {
        const auto of_owner = [owner = __ffs(static_cast<int>(owners)) - 1](int value) {
          return __shfl_sync(kAllLanes, value, owner);
        };
        const int box = of_owner(own);
        const int64_t of_box = int64_t{box} * weights_.per_box;
        Range rows =
            kWholeBoxes ? Range{0, pooling_.sampling.bins.y} : Range{of_owner(own_rows.begin), of_owner(own_rows.end)};
#pragma unroll 1
        do {
          if (share.turns.wait-- == 0) {
            share.turns.wait = share.turns.splits - 1;
            const int count = kWholeBoxes ? tiling_.weighted.y : lesser(rows.size(), tiling_.patch_rows);
            // A block of terms may be as long as in gather/contribution_list.cuh.
            terms = terms + count + select::kMaxPatchBinRows < 3 * kBlockTerms ? terms + count : 0;
            send_patch(
                gradient + box * pooling_.pooled.batch,
                {weights.y + (of_box + int64_t{kRowQuads} * rows.begin), weights.x + of_box},
                {terms > 0 ? Message::Patch : Message::LastPatchOfBlock, count, rows.begin * pooling_.sampling.bins.x});
          }
          rows.begin += tiling_.patch_rows;
        } while (!kWholeBoxes && !rows.empty());
      }
    }
    Stage& stage = ring_.wait_until_empty(tiling_);
    if (lane_id() == 0) {
      stage.end = {tile_, split_.split, slice};
    }
    ring_.send(tiling_, {Message::EndOfTile, 0, 0, channel});
  }

  // `gradient` is that of the box, from the slice's first channel on.
  __device__ __forceinline__ void send_patch(const S* gradient, PerAxis<const Quad*> weights, StageHeader header) {
    const int columns = tiling_.weighted.x;
    Stage& stage = ring_.wait_until_empty(tiling_);
    unsigned char* to = stage.gradient(tiling_);
    const Copy down = {stage.down, weights.y, header.rows * int{sizeof(stage.down[0])}};
    const Copy across = {stage.across(), weights.x, columns * kConsumers * int{sizeof(Quad)}};
    const int elements = static_cast<int>(pooling_.pooled.channel) * kStagedChannels;
    const Copy whole = {to, gradient, elements * int{sizeof(S)}};
    if constexpr (Kind == Staging::WholeBoxes) {
      ring_.send(tiling_, header, whole, down, across);
    } else if constexpr (Kind == Staging::WithArgmax) {
      const int* argmax =
          static_cast<const int*>(pooling_.argmax.data) + (gradient - static_cast<const S*>(pooling_.pooled.data));
      ring_.send(tiling_, header, whole, Copy{to + whole.bytes, argmax, elements * int{sizeof(int)}}, down, across);
    } else {
      const Range bins = {header.first_bin, header.first_bin + header.rows * columns};
      Kind == Staging::Runs ? copy_runs(to, gradient, bins) : copy_channels_last(to, gradient, bins);
      ring_.include_copies_of_lanes();
      ring_.send(tiling_, header, down, across);
    }
  }

  __device__ __forceinline__ void copy_channels_last(unsigned char* to, const S* gradient, Range bins) const {
    constexpr int kVectors = kStagedChannels / kPerVector;  // of a bin
    const int64_t step = pooling_.pooled.column / kPerVector;
    const uint4* from =
        reinterpret_cast<const uint4*>(gradient) + ((bins.begin + lane_id() / kVectors) * step + lane_id() % kVectors);
#pragma unroll 4
    for (int k = lane_id(); k < bins.size() * kVectors; k += kWarp, from += kWarp / kVectors * step) {
      __pipeline_memcpy_async(reinterpret_cast<uint4*>(to) + k, from, select::kPackBytes);
    }
  }

  // Each pass takes channels whose bins start equally far into a vector.
  __device__ __forceinline__ void copy_runs(unsigned char* runs, const S* gradient, Range bins) const {
    constexpr int kRunVectors = select::kStagedRunBytes / select::kPackBytes;
    const auto step = static_cast<int>(pooling_.pooled.channel);
#pragma unroll
    for (int pass = 0; pass < kPerVector; pass += kWarp / kRunVectors) {
      const int own = pass + lane_id() / kRunVectors;
      const int vector =
          static_cast<int>(static_cast<unsigned>(own * step + bins.begin) / kPerVector) + lane_id() % kRunVectors;
      if (vector * kPerVector < own * step + bins.end) {
        const uint4* from = opaque_pointer(reinterpret_cast<const uint4*>(gradient) + vector);
        unsigned char* to = runs + (Stage::start_of_run(own) + lane_id() % kRunVectors * select::kPackBytes);
#pragma unroll
        for (int k = 0; k < kStagedChannels / kPerVector; ++k) {
          const int offset = k * step;
          __pipeline_memcpy_async(to + Stage::start_of_run(k * kPerVector), from + offset, select::kPackBytes);
        }
      }
    }
  }

  const Pooling& pooling_;
  const Schedule<float>& schedule_;
  const StagedTiling& tiling_;
  const WeightTable& weights_;
  RingCursor ring_;
  TileSplit split_;
  BlockTile tile_;
};

}  // namespace roi_ops::cuda
