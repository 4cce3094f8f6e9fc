// Asking early for the gradients of bins. These functions must be inlined: GCC finds no effect in one that only
// prefetches, and drops the call.
#pragma once

#include "regions/cpu/backward/tiles.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Bins that are read where they lie would miss the cache one after another. This gains about 15%.
template <class T>
ROI_OPS_INLINE void prefetch_patch(Block<T> gradient, int rows, int columns, int lanes) {
  constexpr int kLine = 64 / sizeof(T);
  for (int i = 0; i < rows && lanes >= kLine; ++i) {
    for (int j = 0; j < columns; ++j) {
      for (int lane = 0; lane < lanes; lane += kLine) {
        __builtin_prefetch(gradient.at(i, j) + lane, /*rw=*/0, /*locality=*/2);
      }
    }
  }
}

// Of the first of these bins.
template <class S>
ROI_OPS_INLINE void prefetch_bin(const Pooling& pooling, int row, const Slice& slice, PerAxis<Range> bins) {
  if (bins.y.empty() || bins.x.empty()) {
    return;
  }
  const Block<S> bin = bins_block<S>(pooling.pooled, row, slice, bins);
  const int step = bin.channel_stride == 1 ? kSquare : 1;
  for (int channel = slice.channels.size() - 1; channel > -step; channel -= step) {
    __builtin_prefetch(bin.line(0).at(0, std::max(channel, 0)));
  }
}

// A tile takes about one row of bins from each box in its list, and a position-sensitive plane about one bin. Each
// would be a cache miss that nothing hides. The box at `place` is the tile's `index`-th.
template <class S, class T>
ROI_OPS_INLINE void prefetch_later_box(const Pooling& pooling, const SortedBoxes<T>& sorted, const Tile& tile,
                                       int place, size_t index) {
  constexpr int kBoxesAhead = 2;
  const PerAxis<Range> bins = tile.slice.section.bins;
  if (tile.places != nullptr) {
    const auto ahead = [&](int boxes) { return (*tile.places)[std::min(index + boxes, tile.places->size() - 1)]; };
    sorted.prefetch(ahead(2 * kBoxesAhead));
    const Box<T> box = sorted.box(ahead(kBoxesAhead));
    prefetch_bin<S>(pooling, box.row, tile.slice, upright_bins_reaching(pooling, box, bins, tile.pixels));
  } else if (pooling.planes() > 1) {
    prefetch_bin<S>(pooling, sorted.row(std::min(place + kBoxesAhead, tile.group.places.end - 1)), tile.slice, bins);
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
