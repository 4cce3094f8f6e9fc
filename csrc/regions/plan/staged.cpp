#include <algorithm>
#include <numeric>
#include <optional>

#include "regions/plan/backward.h"

namespace roi_ops::select {
namespace {

constexpr int kStagedBlocksAtOnce = 3;  // on a multiprocessor, as its registers allow
constexpr int kMinStages = 2;
constexpr int kMaxWholeBins = 49;  // or too few stages would fit
constexpr int kStageAlignment = 128;
constexpr int kReservedSharedBytes = 1024;  // that CUDA takes for each block

// The whole rows of bins that fit in a run, wherever in a vector they start.
int rows_in_run(const Pooling& pooling, int element_size) {
  const int row_bytes = pooling.sampling.bins.x * element_size;
  return std::min((kStagedRunBytes - kPackBytes + std::gcd(row_bytes, kPackBytes)) / row_bytes, kMaxPatchBinRows);
}

PerAxis<int> staged_tiles(const Pooling& pooling) {
  const PerAxis<int> sides = largest_sides(pooling);
  return {ceil_div(sides.y, kStagedTile.y), ceil_div(sides.x, kStagedTile.x)};
}

PerAxis<int> weighted_lines(const Pooling& pooling) {
  const int per_bin = pooling.averages() ? 1 : kStagedMaxRatio;
  return {pooling.sampling.bins.y * per_bin, pooling.sampling.bins.x * per_bin};
}

// The table of weights takes the place of a copy of the gradient, in the bound on scratch memory.
bool weights_fit(const Pooling& pooling, int element_size) {
  const PerAxis<int> tiles = staged_tiles(pooling);
  const PerAxis<int> bins = weighted_lines(pooling);
  const int64_t of_box =
      int64_t{sizeof(float)} * (int64_t{tiles.y} * kStagedTile.y * bins.y + int64_t{tiles.x} * kStagedTile.x * bins.x);
  return of_box <= kMaxCount &&
         of_box * pooling.boxes.count <= (pooling.map_elements() + pooling.pooled_elements()) * element_size;
}

std::optional<Staging> staging_of(const Pooling& pooling, int element_size) {
  const Strided& gradient = pooling.pooled;
  const Sampling& sampling = pooling.sampling;
  const auto is_aligned = [](const Strided& tensor) {
    return reinterpret_cast<uintptr_t>(tensor.data) % kPackBytes == 0;
  };
  const bool contiguous = is_aligned(gradient) && gradient.batch * element_size % kPackBytes == 0 &&
                          gradient.channel == pooling.bin_count() && has_dense_planes(gradient, sampling.bins);
  const bool whole = contiguous && pooling.bin_count() <= kMaxWholeBins && pooling.bin_count() % 2 == 1 &&
                     weighted_lines(pooling).y <= kMaxPatchBinRows;
  if (!pooling.averages()) {
    const bool built = whole && pooling.is(BinKind::Upright) && sampling.ratio.y == kStagedMaxRatio &&
                       sampling.ratio.x == kStagedMaxRatio && is_aligned(pooling.argmax) &&
                       has_same_strides(gradient, pooling.argmax);
    return built ? std::optional(Staging::WithArgmax) : std::nullopt;
  }
  if (contiguous) {
    return whole ? Staging::WholeBoxes : Staging::Runs;
  }
  const bool channels_last = holds_packs(gradient, kPackBytes / element_size, element_size) &&
                             gradient.row == gradient.column * sampling.bins.x;
  return channels_last ? std::optional(Staging::ChannelsLast) : std::nullopt;
}

}  // namespace

bool can_stage(const Pooling& pooling, c10::ScalarType dtype) {
  const int size = element_size(dtype);
  const bool separable =
      (pooling.is(BinKind::Upright) || has_whole_pixels(pooling.sampling.kind)) && pooling.planes() == 1;
  // A warp votes on the columns of bins.
  const bool built = dtype != c10::kDouble && pooling.channels >= kStagedChannels &&
                     pooling.channels * size % kPackBytes == 0 && weighted_lines(pooling).x <= kWarp &&
                     pooling.boxes.count > 0;
  const auto is_dense = [](const Map& map) {
    return map.pixels.channel == 1 || has_dense_planes(map.pixels, map.size);
  };
  return separable && built && staging_of(pooling, size) && weights_fit(pooling, size) &&
         std::all_of(pooling.maps, pooling.maps + pooling.map_count, is_dense);
}

void tile_staged(const Pooling& pooling, int element_size, const CudaFacts& device, CudaBackwardPlan& plan) {
  const PerAxis<int> bins = pooling.sampling.bins;
  const auto aligned = [](int64_t bytes) {
    return static_cast<int>(ceil_div<int64_t>(bytes, kStageAlignment) * kStageAlignment);
  };
  StagedTiling& tiling = plan.staged;
  tiling = {staging_of(pooling, element_size).value_or(Staging::Runs), weighted_lines(pooling),
            pooling.maps[0].pixels.channel == 1};
  tiling.tiles = staged_tiles(pooling);
  tiling.patch_rows = std::min({bins.y, kMaxWholeBins / bins.x, kMaxPatchBinRows});
  int channel_bytes = tiling.patch_rows * bins.x * (element_size + (pooling.averages() ? 0 : int{sizeof(int)}));
  if (tiling.staging == Staging::Runs) {
    tiling.patch_rows = rows_in_run(pooling, element_size);
    channel_bytes = kStagedRunBytes + kPackBytes / 4;
  }
  tiling.gradient_offset = aligned(kStageHeaderBytes + int64_t{sizeof(float)} * tiling.weighted.x * kStagedTile.x);
  tiling.stage_bytes = tiling.gradient_offset + aligned(int64_t{kStagedChannels} * channel_bytes);
  const int room =
      (device.max_shared_bytes + kReservedSharedBytes) / kStagedBlocksAtOnce - kReservedSharedBytes - kStagedFixedBytes;
  tiling.stages = std::clamp(room / tiling.stage_bytes, kMinStages, kMaxStages);
  plan.shared_bytes = tiling.stages * tiling.stage_bytes;
  plan.max_shared_bytes = device.max_shared_bytes - kStagedFixedBytes;
  // The blocks are persistent. The count of multiprocessors is rounded down, and a block too many only ends at once.
  const unsigned tasks = grid_of((plan.grid.total(pooling) + plan.schedule.max_splits) * plan.slices);
  plan.blocks = std::min<unsigned>(tasks, device.to_fill(kStagedBlocksAtOnce + 1));
}

}  // namespace roi_ops::select
