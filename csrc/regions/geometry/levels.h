// Which map of a pyramid a box goes to.
#pragma once

#include <cmath>
#include <cstddef>

#include "core/portable.h"

namespace roi_ops {

// For a pair of scales it is the level of their geometric mean.
inline double level_of(PerAxis<double> scale) {
  return -(std::log2(scale.y) + std::log2(scale.x)) / 2;
}

// The FPN formula gives a box of side s = sqrt(area) the level floor(canonical_level + log2(s / canonical_size) +
// 1e-6), and the box goes to the map whose level is nearest; the finer one on a tie.
//
// Returns the least side that goes to map `index`: infinity if none does, as for a repeated scale.
inline double smallest_side(const double* levels, size_t count, size_t index, double canonical_size,
                            double canonical_level) {
  const double level = levels[index];
  double first = -HUGE_VAL;  // of the formula's levels that this map is nearest to
  double last = INFINITY;
  for (size_t other = 0; other < count; ++other) {
    const double boundary = std::floor((level + levels[other]) / 2);
    if (levels[other] < level) {
      first = std::fmax(first, boundary + 1);
    } else if (levels[other] > level) {
      last = std::fmin(last, boundary);
    } else if (other < index) {
      return INFINITY;
    }
  }
  return first <= last ? canonical_size * std::exp2(first - canonical_level - 1e-6) : INFINITY;
}

}  // namespace roi_ops
