// A thread's memory for the sums and counts of a TileAccumulator. It holds zeros between tiles, so that only the pixels
// which boxes have reached need to be written out and cleared.
#pragma once

#include "core/cpu/memory.h"
#include "regions/cpu/backward/tile_accumulator.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

template <class T>
class TileBuffer {
 public:
  Block<T> sums(PerAxis<int> size, int lanes) {
    return sums_ = channels_last_block(sum_memory_.zeros<T>(area(size) * lanes), size.x, lanes);
  }

  uint16_t* counts(PerAxis<int> size) { return counts_ = count_memory_.zeros<uint16_t>(area(size) + kCountsAtOnce); }

  void clear_counts(PerAxis<int> size) { std::fill_n(counts_, area(size), 0); }

  void clear_counts(PerAxis<int> size, PerAxis<Range> part) {
    for (int64_t row = part.y.begin; row < part.y.end; ++row) {
      std::fill_n(counts_ + row * size.x + part.x.begin, part.x.size(), 0);
    }
  }

  template <class S>
  void move_to(Block<S> result, PerAxis<int> size, int channels) {
    const auto lanes = static_cast<int>(sums_.column_stride);
    if (is_mostly_reached(area(size))) {
      copy_block(sums_, result, size.y, size.x, channels);
      fill_zeros(sums_, size, lanes);
      clear_counts(size);
      return;
    }
    fill_zeros(result, size, channels);
    const int64_t length = result.row_stride == size.x * result.column_stride ? area(size) : size.x;
    for (int64_t row = 0; row * length < area(size); ++row) {
      for_each_reached_run(counts_ + row * length, length, [&](int64_t first, int64_t count) {
        copy_matrix(sums_.from(row, first).line(0), result.from(row, first).line(0), count, channels);
        std::fill_n(sums_.at(row, first), count * lanes, T(0));
        std::fill_n(counts_ + row * length + first, count, 0);
      });
    }
  }

 private:
  static int64_t area(PerAxis<int> size) { return int64_t{size.y} * size.x; }

  // An estimate from a sample of the pixels.
  bool is_mostly_reached(int64_t pixels) const {
    constexpr int64_t kStep = 7 * kCountsAtOnce;
    int64_t reached = 0;
    for (int64_t pixel = 0; pixel < pixels; pixel += kStep) {
      reached += is_any_counted(counts_ + pixel) ? kStep : 0;
    }
    return 2 * reached > pixels;
  }

  // Calls body(first, count) for runs that cover the pixels with a count.
  template <class Body>
  static void for_each_reached_run(const uint16_t* counts, int64_t length, const Body& body) {
    for (int64_t first = 0; first < length; first += kCountsAtOnce) {
      int64_t end = first;
      while (end < length && is_any_counted(counts + end)) {
        end += kCountsAtOnce;
      }
      if (end > first) {
        body(first, std::min(end, length) - first);
        first = end;
      }
    }
  }

  Scratch sum_memory_;
  Scratch count_memory_;
  Block<T> sums_ = {};
  uint16_t* counts_ = nullptr;
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
