// A tile of a map's gradient while it is summed, with its channels together.
#pragma once

#include <unordered_map>
#include <vector>

#include "cpu/common/copy.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The float64 totals of blocked summation (common/blocked_sum.h), for the few pixels that fill a block.
template <class T>
class PixelTotals {
 public:
  explicit PixelTotals(int lanes) : lanes_(lanes) {}

  __attribute__((noinline, cold)) void end_block(T* pixel) {
    std::vector<double>& totals = totals_.try_emplace(pixel, lanes_).first->second;
    for (int lane = 0; lane < lanes_; ++lane) {
      totals[lane] += std::exchange(pixel[lane], T(0));
    }
  }

  // Leaves the whole sums in the pixels.
  void finish() const {
    for (const auto& [pixel, totals] : totals_) {
      for (int lane = 0; lane < lanes_; ++lane) {
        pixel[lane] = static_cast<T>(totals[lane] + pixel[lane]);
      }
    }
  }

 private:
  int lanes_;
  std::unordered_map<T*, std::vector<double>> totals_;
};

// Each pixel counts its own counts, so that its blocks do not depend on how the map is cut into tiles.
template <class T>
struct TileAccumulator {
  struct Row {
    T* sums;
    uint8_t* counts;
  };

  PerAxis<Range> pixels;  // of the map
  Block<T> sums;
  uint8_t* counts;  // for each pixel; a block ends when the count wraps around, after 256
  PixelTotals<T>* totals;

  ROI_OPS_INLINE Row row(int y) const {
    const int64_t own = y - pixels.y.begin;
    return {sums.at(own, 0), counts + own * pixels.x.size()};
  }

  // Calls add_term(sums of the pixel) if column x of the map lies in the tile.
  template <class AddTerm>
  ROI_OPS_INLINE void add(Row row, int x, const AddTerm& add_term) const {
    const auto own = static_cast<unsigned>(x - pixels.x.begin);
    if (own < static_cast<unsigned>(pixels.x.size())) {
      T* pixel = row.sums + own * sums.column_stride;
      add_term(pixel);
      if (ROI_OPS_RARELY(++row.counts[own] == 0)) {
        totals->end_block(pixel);
      }
    }
  }
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
