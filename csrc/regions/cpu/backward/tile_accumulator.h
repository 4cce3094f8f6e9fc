// A tile of a map's gradient while it is summed, with its channels together.
#pragma once

#include <c10/util/ArrayRef.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "core/cpu/copy.h"
#include "regions/cpu/rotated_taps.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The float64 totals of blocked summation (core/blocked_sum.h), for the few pixels that fill a block.
template <class T>
class PixelTotals {
 public:
  explicit PixelTotals(int lanes) : lanes_(lanes) {}

  void end_block(T* pixel) {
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

// The pixels that a list of taps spans. Taps are monotonic, either way.
template <class T>
ROI_OPS_INLINE Range pixels_of(Tap<T> first, Tap<T> last) {
  return {lesser(first.pixel, last.pixel), greater(first.pixel, last.pixel) + 1};
}

constexpr int kCountsAtOnce = 16;  // arrays of counts have this much padding

// Of kCountsAtOnce counts.
ROI_OPS_INLINE bool is_any_counted(const void* counts) {
  uint64_t words[kCountsAtOnce * sizeof(uint16_t) / sizeof(uint64_t)];
  std::memcpy(words, counts, sizeof(words));
  return (words[0] | words[1] | words[2] | words[3]) != 0;
}

// The column taps that all rows of a patch of bins share, cut to a tile.
template <class T>
struct TileColumns {
  struct Entry {
    int64_t offset;  // from the start of a row of the tile
    T weight;
  };

  std::vector<Entry> entries;
  std::vector<const Entry*> ends;  // of each bin's entries
  Range columns = {};              // of the map, that hold all taps
  std::vector<uint16_t> counts;    // of the taps on each of those

  void build(c10::ArrayRef<Taps<T>> bins, Range tile_columns, int64_t column_stride) {
    size_t taps = 0;
    columns = {tile_columns.end, tile_columns.begin};
    for (const Taps<T>& x : bins) {
      if (x.count > 0) {
        columns = hull(columns, pixels_of(x.taps[0], x.taps[x.count - 1]));
        taps += x.count;
      }
    }
    columns = columns & tile_columns;
    counts.assign(std::max(columns.size(), 0) + kCountsAtOnce, 0);
    entries.resize(std::max(entries.size(), taps));
    ends.resize(bins.size());
    Entry* next = entries.data();
    for (size_t j = 0; j < bins.size(); ++j) {
      for (const Tap<T> tap : c10::ArrayRef<Tap<T>>(bins[j].taps, bins[j].count)) {
        if (columns.contains(tap.pixel)) {
          ++counts[tap.pixel - columns.begin];
          *next++ = {(tap.pixel - tile_columns.begin) * column_stride, tap.weight};
        }
      }
      ends[j] = next;
    }
  }

 private:
  static Range hull(Range a, Range b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }
};

// Each pixel counts its own contributions, so that its blocks do not depend on how the map is cut into tiles.
template <class T>
struct TileAccumulator {
  static constexpr uint16_t kBlockContributions = 256;  // a power of two

  PerAxis<Range> pixels;  // of the map
  Block<T> sums;
  uint16_t* counts;  // [rows, columns]
  PixelTotals<T>* totals;

  // Calls add(sums of the pixel from `lane` on, row tap, column tap) for the pixels of an outer product of taps that
  // lie in the tile. If a contribution comes in several calls, for other lanes, only the last needs to count it.
  template <bool Counts = true, class Add>
  ROI_OPS_INLINE void add(int lane, c10::ArrayRef<Tap<T>> rows, c10::ArrayRef<Tap<T>> columns, const Add& add) const {
    const auto width = static_cast<unsigned>(pixels.x.size());
    const int left = pixels.x.begin;
    const int64_t stride = sums.column_stride;
    unsigned seen = 0;  // blocks end after the loop, since a call in it would spill the vector registers
    for (const Tap<T> row : rows) {
      if (!pixels.y.contains(row.pixel)) {
        continue;
      }
      const int64_t y = row.pixel - pixels.y.begin;
      T* row_sums = opaque_pointer(sums.at(y, 0) + lane);
      uint16_t* row_counts = opaque_pointer(counts + y * width);
      for (const Tap<T> column : columns) {
        const auto x = static_cast<unsigned>(column.pixel - left);
        if (!ROI_OPS_RARELY(x >= width)) {
          seen |= Counts ? ++row_counts[x] : 0;
          add(opaque_pointer(row_sums + x * stride), row, column);
        }
      }
    }
    if (ROI_OPS_RARELY(seen >= kBlockContributions)) {
      end_full_blocks(pixels_of(rows[0], rows[rows.size() - 1]), pixels_of(columns[0], columns[columns.size() - 1]));
    }
  }

  // The same with add(sums, weight), for a list of pixels.
  template <class Add>
  ROI_OPS_INLINE void add_each(int lane, const PixelList<T>& list, c10::ArrayRef<PixelTap<T>> taps,
                               const Add& add) const {
    const PerAxis<unsigned> size = {static_cast<unsigned>(pixels.y.size()), static_cast<unsigned>(pixels.x.size())};
    const PerAxis<int> origin = {list.origin.y - pixels.y.begin, list.origin.x - pixels.x.begin};
    const Block<T> own = {sums.data + lane, sums.row_stride, sums.column_stride, 1};
    uint16_t* all_counts = counts;
    unsigned seen = 0;
    for (const PixelTap<T> tap : taps) {
      const auto y = static_cast<unsigned>(origin.y + tap.offset.y);
      const auto x = static_cast<unsigned>(origin.x + tap.offset.x);
      if (y < size.y && x < size.x) {
        seen |= ++all_counts[size_t{y} * size.x + x];
        add(opaque_pointer(own.at(y, x)), tap.weight);
      }
    }
    for (size_t k = 0; ROI_OPS_RARELY(seen >= kBlockContributions) && k < taps.size(); ++k) {
      const PerAxis<int> pixel = {list.origin.y + taps[k].offset.y, list.origin.x + taps[k].offset.x};
      end_full_blocks({pixel.y, pixel.y + 1}, {pixel.x, pixel.x + 1});
    }
  }

  // Counts a row of bins that has been added to the sums directly. Counting tap by tap costs a narrow slice a quarter
  // of its time.
  void count_row(const Taps<T>& y, const TileColumns<T>& x) const {
    using Counts = uint16_t __attribute__((vector_size(kCountsAtOnce * sizeof(uint16_t)), aligned(2)));
    Counts seen = {};
    for (int u = 0; u < y.count; ++u) {
      if (pixels.y.contains(y.taps[u].pixel)) {
        const int64_t first =
            int64_t{y.taps[u].pixel - pixels.y.begin} * pixels.x.size() + (x.columns.begin - pixels.x.begin);
        for (int64_t k = 0; k < x.columns.size(); k += kCountsAtOnce) {
          seen |= *reinterpret_cast<Counts*>(counts + first + k) +=
              *reinterpret_cast<const Counts*>(x.counts.data() + k);
        }
      }
    }
    seen /= kBlockContributions;
    if (ROI_OPS_RARELY(is_any_counted(&seen))) {
      end_full_blocks(pixels_of(y.taps[0], y.taps[y.count - 1]), x.columns);
    }
  }

  // The same for one term in each pixel of a part of the tile.
  ROI_OPS_INLINE void count_rectangle(PerAxis<Range> part) const {
    unsigned seen = 0;
    for (int64_t y = part.y.begin; y < part.y.end; ++y) {
      uint16_t* row = counts + (y - pixels.y.begin) * pixels.x.size();
      for (int x = part.x.begin - pixels.x.begin; x < part.x.end - pixels.x.begin; ++x) {
        seen |= ++row[x];
      }
    }
    if (ROI_OPS_RARELY(seen >= kBlockContributions)) {
      end_full_blocks(part.y, part.x);
    }
  }

 private:
  C10_NOINLINE void end_full_blocks(Range rows, Range columns) const {
    rows = rows & pixels.y;
    columns = columns & pixels.x;
    for (int64_t y = rows.begin - pixels.y.begin; y < rows.end - pixels.y.begin; ++y) {
      for (int x = columns.begin - pixels.x.begin; x < columns.end - pixels.x.begin; ++x) {
        if (uint16_t& count = counts[y * pixels.x.size() + x]; count >= kBlockContributions) {
          totals->end_block(sums.at(y, x));
          count = 1;  // 0 would mean that nothing has reached the pixel
        }
      }
    }
  }
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
