#include "regions/plan/tile_lists.h"

#include <c10/util/ArrayRef.h>

#include <algorithm>

namespace roi_ops::select {
namespace {

constexpr int kMaxListEntries = 1 << 29;  // so that the sum of two places or counts fits in an int
// If a box has fewer bins than this on a plane, a tile tries them all sooner than it finds the right parts.
constexpr int kMinPartBins = 8;
// The host cannot know how long the lists will be. They have room for each item to lie on the corner of four tiles, and
// besides for large items to cover the maps this many times.
constexpr int kTilesOfSmallItem = 4;
constexpr int kLayersOfLargeItems = 64;
// A warp bins large items one after another, so it takes several only if each multiprocessor has this many warps.
constexpr int kEnoughListWarps = 32;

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

bool can_bin(Items items, int64_t tiles) {
  return items.count > 0 && tiles < kMaxListEntries;
}

TileListPlan plan_tile_lists(const Pooling& pooling, const TileGrid& grid, Items items, const CudaFacts& device,
                             int64_t spare_bytes) {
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
  const int64_t affordable = std::min<int64_t>(
      std::max((spare_bytes - tile_bytes) / kInt, int64_t{kTilesOfSmallItem} * items.count + 1), kMaxListEntries);
  const auto capacity = static_cast<int>(std::min(wanted, static_cast<double>(affordable)));
  return {grid,
          items,
          capacity,
          std::clamp(items.count / device.to_fill(kEnoughListWarps), 1, kWarp),
          pitch,
          std::max(power_of_two_from(2 * per_tile, kMaxSortThreads), kWarp),
          tile_bytes + capacity * kInt};
}

}  // namespace roi_ops::select
