#include "regions/plan/tile_lists.h"

#include <c10/util/ArrayRef.h>

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int kMaxListEntries = 1 << 29;  // so that places beyond the lists, and sums of two counts, fit an int
constexpr int kMinPartBins = 8;           // on a plane; a tile tries fewer sooner than it finds their parts
// The lists have room for small items that each lie on a corner of tiles, and on top for so many layers of large ones.
constexpr int kTilesOfSmallItem = 4;
constexpr int kLayersOfLargeItems = 64;
constexpr int kEnoughListWarps = 4096;  // a warp takes its large items one after another

}  // namespace

TileGrid tile_grid(const Pooling& pooling, PerAxis<int> size) {
  TileGrid grid = {size};
  int64_t per_image = 0;
  for (const Map& map : c10::ArrayRef(pooling.maps, pooling.map_count)) {
    per_image += grid.count(map);
  }
  grid_of(per_image * pooling.images);
  grid.per_image = static_cast<int>(per_image);
  return grid;
}

PerAxis<int> largest_sides(const Pooling& pooling) {
  PerAxis<int> sides = {1, 1};
  for (const Map& map : c10::ArrayRef(pooling.maps, pooling.map_count)) {
    sides = {std::max(sides.y, map.size.y), std::max(sides.x, map.size.x)};
  }
  return sides;
}

PerAxis<int> grown_tile(const Pooling& pooling, PerAxis<int> size, int64_t pixels) {
  const PerAxis<int> sides = largest_sides(pooling);
  while (int64_t{size.y} * size.x < pixels && (size.y < sides.y || size.x < sides.x)) {
    (size.x >= sides.x || (size.y < size.x && size.y < sides.y) ? size.y : size.x) *= 2;
  }
  return size;
}

Items items_of(const Pooling& pooling) {
  const int parts = pooling.deformation.parts.y * pooling.deformation.parts.x;
  const int64_t count = int64_t{pooling.boxes.count} * parts;
  const bool by_parts = pooling.is(BinKind::Deformable) && count < kMaxListEntries &&
                        pooling.bin_count() >= int64_t{kMinPartBins} * pooling.planes() &&
                        parts * int64_t{pooling.planes()} <= pooling.bin_count();
  return by_parts ? Items{static_cast<int>(count), parts} : Items{pooling.boxes.count, 0};
}

TileListPlan plan_tile_lists(const Pooling& pooling, const TileGrid& grid, Items items, int64_t spare_bytes) {
  constexpr int64_t kInt = sizeof(int);
  const int64_t tiles = grid.total(pooling);
  const PerAxis<int> ratio = pooling.sampling.ratio;
  // With a fixed ratio, each sample of a large box can lie on a tile of its own.
  const double samples = static_cast<double>(pooling.boxes.count * pooling.bin_count()) * ratio.y * ratio.x;
  const double wanted = std::min(static_cast<double>(items.count) * grid.per_image + 1,
                                 static_cast<double>(int64_t{kTilesOfSmallItem} * items.count) +
                                     static_cast<double>(kLayersOfLargeItems * tiles) + samples);
  const int64_t per_tile = items.count / std::max<int64_t>(tiles, 1);
  const auto pitch = static_cast<int>(std::clamp<int64_t>(per_tile / 2, 1, kWarp));
  const int64_t tile_bytes = 2 * kInt * (tiles * pitch + 1);
  const int64_t affordable = std::min<int64_t>((spare_bytes - tile_bytes) / kInt, kMaxListEntries);
  if (items.count == 0 || affordable <= items.count || tiles >= kMaxListEntries) {
    return {grid, items};
  }
  const auto capacity = static_cast<int>(std::min(wanted, static_cast<double>(affordable)));
  return {grid,
          items,
          capacity,
          std::clamp(items.count / kEnoughListWarps, 1, kWarp),
          pitch,
          std::max(power_of_two_from(2 * per_tile, kMaxSortThreads), kWarp),
          tile_bytes + capacity * kInt};
}

}  // namespace roi_ops::select
