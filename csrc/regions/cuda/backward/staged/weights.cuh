// The weights of each box's bins on each row and column of tiles that it reaches. They are the same for all channels
// and for many tiles, so they are worked out once, beside the schedule.
#pragma once

#include "regions/cuda/backward/staged/ring.cuh"
#include "regions/cuda/backward/tile.cuh"

namespace roi_ops::cuda {

constexpr int kWeightThreads = 2 * kWarp;  // for a box: few, so that those of a usual call all run at once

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

  WeightTable() = default;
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

// Half of a box's threads take each axis.
__device__ __forceinline__ void write_weights(const Pooling& pooling, const WeightTable& table, int row) {
  constexpr int kHalf = kWeightThreads / 2;
  const auto thread = static_cast<int>(threadIdx.x % kWeightThreads);
  const Box<float> box = decode_box<float>(pooling, row);
  const Dim dim = thread < kHalf ? Dim::Y : Dim::X;
  const Range tiles = tiles_reached(pooling, box, dim);
  const int bins = along(dim, table.bins);
  Quad* quads = table.of(box.row, dim, tiles.begin);
  // A thread takes one bin on two vectors of pixels, so that a usual box needs one round.
#pragma unroll 1
  for (int index = thread % kHalf; index < tiles.size() * table.per_tile(dim) / 2; index += kHalf) {
    const int bin = index % bins;
    const int first = tiles.begin * tile_side(dim) + index / bins * 2 * kQuad;
    const TileAxis<float> axis = {pooling.sampling, {first, first + 2 * kQuad}, along(dim, pooling.maps[box.map].size)};
    float weights[2 * kQuad];
    if (pooling.is(BinKind::Upright)) {
      const int own = pooling.averages() ? bin : bin / select::kStagedMaxRatio;
      Samples<float> samples = bin_samples<false>(pooling, box, 0, own, own, dim);
      if (!pooling.averages()) {
        const int sample = bin % select::kStagedMaxRatio;
        samples.on_map = samples.on_map & Range{sample, sample + 1};
        samples.scale = 1;
      }
      axis.mean_weights(samples, weights);
    } else {
      axis.pixel_bin_weights(pooling, box, bin, dim, weights);
    }
    static_assert(kRowQuads == 2);
    const int place = 2 * index - (dim == Dim::Y ? 0 : bin);
    quads[place] = packed_as<float, kQuad>(weights);
    quads[place + (dim == Dim::Y ? 1 : bins)] = packed_as<float, kQuad>(weights + kQuad);
  }
  for (int tile = tiles.begin + thread; dim == Dim::Y && tile < tiles.end; tile += kHalf) {
    const Range pixels = {tile * kStagedTile.y, (tile + 1) * kStagedTile.y};
    table.bin_rows[int64_t{box.row} * table.tile_rows + tile] =
        bins_at(box.axes.y, {0, bins}, positions_reaching<float>(pixels));
  }
  if (thread == 0) {
    table.groups[box.row] = static_cast<unsigned>(box.image) * kMaxMaps + box.map;
  }
}

}  // namespace roi_ops::cuda
