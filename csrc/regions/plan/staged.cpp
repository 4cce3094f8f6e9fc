#include <algorithm>
#include <numeric>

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

// The table of weights takes the place of a copy of the gradient, in the bound on scratch memory.
bool weights_fit(const Pooling& pooling, int element_size) {
  const PerAxis<int> tiles = staged_tiles(pooling);
  const PerAxis<int> bins = pooling.sampling.bins;
  const int64_t of_box =
      int64_t{sizeof(float)} * (int64_t{tiles.y} * kStagedTile.y * bins.y + int64_t{tiles.x} * kStagedTile.x * bins.x);
  return of_box <= kMaxCount &&
         of_box * pooling.boxes.count <= (pooling.map_elements() + pooling.pooled_elements()) * element_size;
}

}  // namespace

bool can_stage(const Pooling& pooling, c10::ScalarType dtype) {
  const int size = element_size(dtype);
  const Strided& gradient = pooling.pooled;
  const bool separable = (pooling.is(BinKind::Upright) || has_whole_pixels(pooling.sampling.kind)) &&
                         pooling.averages() && pooling.planes() == 1;
  // A warp votes on the columns of bins.
  const bool built = dtype != c10::kDouble && pooling.channels >= kStagedChannels && pooling.sampling.bins.x <= kWarp &&
                     pooling.boxes.count > 0;
  const bool in_vectors = reinterpret_cast<uintptr_t>(gradient.data) % kPackBytes == 0 &&
                          gradient.batch * size % kPackBytes == 0 && pooling.channels * size % kPackBytes == 0 &&
                          gradient.channel == pooling.bin_count() && has_dense_planes(gradient, pooling.sampling.bins);
  const auto is_dense = [](const Map& map) { return has_dense_planes(map.pixels, map.size); };
  return separable && built && in_vectors && weights_fit(pooling, size) &&
         std::all_of(pooling.maps, pooling.maps + pooling.map_count, is_dense);
}

void tile_staged(const Pooling& pooling, int element_size, const CudaFacts& device, CudaBackwardPlan& plan) {
  const PerAxis<int> bins = pooling.sampling.bins;
  const auto aligned = [](int64_t bytes) {
    return static_cast<int>(ceil_div<int64_t>(bytes, kStageAlignment) * kStageAlignment);
  };
  StagedTiling& tiling = plan.staged;
  tiling.whole_boxes =
      pooling.bin_count() <= kMaxWholeBins && pooling.bin_count() % 2 == 1 && bins.y <= kMaxPatchBinRows;
  tiling.patch_rows = tiling.whole_boxes ? bins.y : rows_in_run(pooling, element_size);
  tiling.tiles = staged_tiles(pooling);
  tiling.gradient_offset = aligned(kStageHeaderBytes + int64_t{sizeof(float)} * bins.x * kStagedTile.x);
  const int64_t channel_bytes =
      tiling.whole_boxes ? pooling.bin_count() * element_size : kStagedRunBytes + kPackBytes / 4;
  tiling.stage_bytes = tiling.gradient_offset + aligned(kStagedChannels * channel_bytes);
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
