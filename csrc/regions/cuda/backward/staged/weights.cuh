// The weights of each box's bins on each row and column of tiles that it reaches. They are the same for all channels
// and for many tiles, so a kernel of their own works them out once.
#pragma once

#include "core/cuda/dependent_launch.cuh"
#include "regions/cuda/backward/staged/ring.cuh"
#include "regions/cuda/backward/tile.cuh"

namespace roi_ops::cuda {

constexpr int kWeightThreads = 2 * kWarp;  // few, so that the blocks of a usual call all run at once

ROI_OPS_INLINE constexpr int tile_side(Dim dim) {
  return dim == Dim::Y ? +kStagedTile.y : +kStagedTile.x;
}

// Each box has room for every tile of the largest map.
struct WeightTable {
  Quad* quads = nullptr;
  Range* bin_rows = nullptr;   // [boxes, tile_rows]: those that may reach each row of tiles
  unsigned* groups = nullptr;  // [boxes], as in BlockTile
  PerAxis<int> bins;
  int tile_rows;
  int for_rows;  // of each box
  int per_box;

  WeightTable(PerAxis<int> of_box, PerAxis<int> tiles)
      : bins(of_box),
        tile_rows(tiles.y),
        for_rows(tiles.y * per_tile(Dim::Y)),
        per_box(for_rows + tiles.x * per_tile(Dim::X)) {}

  ROI_OPS_INLINE int per_tile(Dim dim) const { return along(dim, bins) * tile_side(dim) / kQuad; }

  // For a row of tiles they are [bin][vector], and for a column [vector][bin].
  ROI_OPS_INLINE Quad* of(int box, Dim dim, int tile) const {
    return quads + int64_t{box} * per_box + ((dim == Dim::Y ? 0 : for_rows) + tile * per_tile(dim));
  }
};

__device__ inline Range tiles_reached(const Pooling& pooling, const Box<float>& box, Dim dim) {
  const Range pixels = pixels_reached<float>(along(dim, box.axes), {0, 0}, along(dim, pooling.maps[box.map].size));
  const int side = tile_side(dim);
  return box.pooled() && !pixels.empty() ? Range{pixels.begin / side, ceil_div(pixels.end, side)} : Range{0, 0};
}

// A block takes a box, with half of its threads for each axis.
static __global__ __launch_bounds__(kWeightThreads) void write_weights(const __grid_constant__ Pooling pooling,
                                                                       const __grid_constant__ WeightTable table) {
  constexpr int kHalf = kWeightThreads / 2;
  trigger_dependent_launch();
  const Box<float> box = decode_box<float>(pooling, static_cast<int>(blockIdx.x));
  const Dim dim = threadIdx.x < kHalf ? Dim::Y : Dim::X;
  const Range tiles = tiles_reached(pooling, box, dim);
  const int bins = along(dim, table.bins);
  Quad* quads = table.of(box.row, dim, tiles.begin);
#pragma unroll 1
  for (auto index = static_cast<int>(threadIdx.x % kHalf); index < tiles.size() * table.per_tile(dim); index += kHalf) {
    const int line = dim == Dim::Y ? index / kRowQuads : index;
    const int bin = line % bins;
    const int vector = dim == Dim::Y ? line / bins * kRowQuads + index % kRowQuads : line / bins;
    const int first = tiles.begin * tile_side(dim) + vector * kQuad;
    const TileAxis<float> axis = {pooling.sampling, {first, first + kQuad}, along(dim, pooling.maps[box.map].size)};
    Quad weights;
    if (pooling.is(BinKind::Upright)) {
      const int own = pooling.averages() ? bin : bin / select::kStagedMaxRatio;
      Samples<float> samples = bin_samples<false>(pooling, box, 0, own, own, dim);
      if (!pooling.averages()) {
        const int sample = bin % select::kStagedMaxRatio;
        samples.on_map = samples.on_map & Range{sample, sample + 1};
        samples.scale = 1;
      }
      axis.mean_weights(samples, weights.values);
    } else {
      axis.pixel_bin_weights(pooling, box, bin, dim, weights.values);
    }
    quads[index] = weights;
  }
  for (int tile = tiles.begin + static_cast<int>(threadIdx.x); dim == Dim::Y && tile < tiles.end; tile += kHalf) {
    const Range pixels = {tile * kStagedTile.y, (tile + 1) * kStagedTile.y};
    table.bin_rows[int64_t{box.row} * table.tile_rows + tile] =
        bins_at(box.axes.y, {0, bins}, positions_reaching<float>(pixels));
  }
  if (threadIdx.x == 0) {
    table.groups[box.row] = static_cast<unsigned>(box.image) * kMaxMaps + box.map;
  }
  // The next kernel waits only for this one, so this one must not end before the schedule.
  if (blockIdx.x == gridDim.x - 1) {
    wait_for_previous_kernel();
  }
}

}  // namespace roi_ops::cuda
