// A position-sensitive map in channels_last has the channels of a bin a cache line or more apart. It is pooled through
// a contiguous copy.
#pragma once

#include <utility>

#include "core/cpu/copy.h"
#include "core/cpu/memory.h"
#include "core/cpu/threads.h"
#include "regions/geometry/pooling.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

template <class S>
void copy_planes(const Pooling& pooling, const Strided& from, const Strided& to) {
  constexpr int64_t kPixels = 32;
  const int64_t pixels = int64_t{pooling.maps[0].size.y} * pooling.maps[0].size.x;
  const int64_t pieces = ceil_div(pixels, kPixels);
  parallel_each(pooling.images * pieces, 1, [&](int64_t k) {
    const int64_t first = k % pieces * kPixels;
    copy_matrix(Matrix<S>{from.at<S>(k / pieces, 0, 0, first), from.column, from.channel},
                Matrix<S>{to.at<S>(k / pieces, 0, 0, first), to.column, to.channel}, std::min(kPixels, pixels - first),
                int64_t{pooling.channels} * pooling.planes());
  });
}

// Calls body(pooling) with the copy in place of the map. The body reads or else writes it.
template <class S, class Body>
void through_contiguous_copy(Pooling pooling, bool reads, const Body& body) {
  Scratch memory;
  Map& map = pooling.maps[0];
  const Strided copy =
      contiguous_strides(memory.reserve<S>(pooling.map_elements()), pooling.channels * pooling.planes(), map.size);
  const Strided real = std::exchange(map.pixels, copy);
  if (reads) {
    copy_planes<S>(pooling, real, copy);
  }
  body(pooling);
  if (!reads) {
    copy_planes<S>(pooling, copy, real);
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
