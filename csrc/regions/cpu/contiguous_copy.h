// A position-sensitive map in channels_last has the channels of a bin a cache line or more apart. It is pooled through
// a contiguous copy, a batch of channels at a time.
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
  parallel_for(pooling.images * pieces, 1, [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      const int64_t first = k % pieces * kPixels;
      copy_matrix(Matrix<S>{from.at<S>(k / pieces, 0, 0, first), from.column, from.channel},
                  Matrix<S>{to.at<S>(k / pieces, 0, 0, first), to.column, to.channel},
                  std::min(kPixels, pixels - first), int64_t{pooling.channels} * pooling.planes());
    }
  });
}

// Calls body(pooling) for `batch` channels at a time, with the copy in place of the map. The body reads or else writes
// it.
template <class S, class Body>
void through_contiguous_copy(const Pooling& whole, int batch, bool reads, const Body& body) {
  const int width = whole.maps[0].size.x;
  const int64_t pixels = int64_t{whole.maps[0].size.y} * width;
  const int64_t image = pixels * batch * whole.planes();
  Scratch memory;
  const Strided contiguous = {memory.reserve<S>(image * whole.images), image, pixels, width, 1};
  for (int first = 0; first < whole.channels; first += batch) {
    Pooling pooling = narrowed<S>(whole, {first, std::min(first + batch, whole.channels)});
    const Strided real = std::exchange(pooling.maps[0].pixels, contiguous);
    if (reads) {
      copy_planes<S>(pooling, real, contiguous);
    }
    body(pooling);
    if (!reads) {
      copy_planes<S>(pooling, contiguous, real);
    }
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
