// A hierarchical hash grid of the kept boxes, so that a candidate is compared only with those near it.
//
// Each level holds the boxes of one range of sizes, and has square cells to suit them. A box lies in the cell of its
// top left corner. A candidate searches the cells that could hold a box which meets it, on the levels whose boxes are
// similar enough in size for their IoU to pass the threshold. Cells of all levels and groups share one hash table.
#pragma once

#include <cstring>

#include "nms/geometry.h"

namespace roi_ops {

using GridLevels = uint64_t;  // a bit for each

// The cells from `first` to `last`, inclusive.
struct GridCells {
  PerAxis<int64_t> first;
  PerAxis<int64_t> last;

  ROI_OPS_INLINE float count() const {
    return static_cast<float>(last.y - first.y + 1) * static_cast<float>(last.x - first.x + 1);
  }
};

// Both are powers of two: the sizes on a level span a factor of 2^LevelBits, and a cell is 2^CellBits times the
// greatest.
template <class Box, int LevelBits, int CellBits, class T = typename Box::Value>
struct BoxGrid {
  // The first level also holds all smaller boxes. The last holds all larger ones, in one cell.
  static constexpr int kLeastExponent = -20;
  static constexpr int kLastLevel = 64 / LevelBits - 1;

  ROI_OPS_INLINE static int level_of(const Box& box) { return level_of_size(size_of(box)); }

  ROI_OPS_INLINE static GridLevels levels_near(const Box& box, T threshold) {
    const float ratio = least_ratio(box, threshold);
    if (ratio == 0) {
      return ~GridLevels{0};
    }
    const T size = size_of(box);
    return ~GridLevels{0} << level_of_size(size * ratio) & ~GridLevels{0} >> (63 - level_of_size(size / ratio));
  }

  ROI_OPS_INLINE static GridCells cells_near(const Box& box, int level, T threshold) {
    const T greatest = power_of_two(exponent_of(level));
    // Upright boxes must also share that ratio of both their lengths, along each axis.
    const T shared = Box::kRotated ? 0 : least_ratio(box, threshold);
    const auto first = [&](T begin, T end) {
      return cell_at(begin - (shared > 0 ? (1 - shared) * lesser(greatest, (end - begin) / shared) : greatest), level);
    };
    const auto last = [&](T begin, T end) { return cell_at(shared > 0 ? end - shared * (end - begin) : end, level); };
    return {{first(box.y1, box.y2), first(box.x1, box.x2)}, {last(box.y1, box.y2), last(box.x1, box.x2)}};
  }

  // Any of its bits may serve as the index of a bucket.
  ROI_OPS_INLINE static unsigned hash(int64_t group, int level, int64_t y, int64_t x) {
    const auto mixed = [](uint64_t bits) { return (bits ^ bits >> 32) * 0x9e3779b97f4a7c15U; };
    return mixed(mixed(mixed(group) + level) + mixed(y) * 0xbf58476d1ce4e5b9U + mixed(x)) >> 32;
  }

  ROI_OPS_INLINE static unsigned hash(const Candidate<Box>& kept, int level) {
    return hash(kept.group, level, cell_at(kept.box.y1, level), cell_at(kept.box.x1, level));
  }

 private:
  static constexpr int kBias = 127;  // of the exponent of a float32
  static constexpr int kMantissaBits = 23;

  // Of the sizes of two boxes whose IoU passes the threshold, with room for rounding, or 0 if there is no useful bound.
  // A rotated box has a hull that is longer than itself, and an area near underflow is inexact.
  ROI_OPS_INLINE static float least_ratio(const Box& box, T threshold) {
    const float ratio = static_cast<float>(threshold) * (Box::kRotated ? 0.24F : 0.99F);
    return ratio > 1e-3F && ratio < 1 && box.area >= T(1e-30) && size_of(box) < T(INFINITY) ? ratio : 0;
  }

  // Of a power of two that the sizes on a level stay under.
  ROI_OPS_INLINE static int exponent_of(int level) { return kLeastExponent + level * LevelBits; }

  ROI_OPS_INLINE static float power_of_two(int exponent) {
    const int bits = (exponent + kBias) << kMantissaBits;
    float value = 0;
    memcpy(&value, &bits, sizeof(bits));
    return value;
  }

  // At least each side of the hull, and of the box.
  ROI_OPS_INLINE static T size_of(const Box& box) {
    const T of_hull = greater(box.x2 - box.x1, box.y2 - box.y1);
    if constexpr (Box::kRotated) {
      return greater(of_hull, 2 * greater(box.half.y, box.half.x));
    }
    return of_hull;
  }

  ROI_OPS_INLINE static int level_of_size(T size) {
    const auto single = static_cast<float>(lesser(size, T(1e30)));
    int bits = 0;
    memcpy(&bits, &single, sizeof(bits));
    const int exponent = (bits >> kMantissaBits) - kBias + 1;
    return lesser(ceil_div(greater(exponent - kLeastExponent, 0), LevelBits), kLastLevel);
  }

  // It never falls as the position rises, which is all that the search needs of it.
  ROI_OPS_INLINE static int64_t cell_at(T position, int level) {
    const T cell = clamped(position * power_of_two(-exponent_of(level) - CellBits), T(-0x1p60), T(0x1p60));
    return level == kLastLevel ? 0 : static_cast<int64_t>(cell) - (cell < 0 ? 1 : 0);
  }
};

}  // namespace roi_ops
