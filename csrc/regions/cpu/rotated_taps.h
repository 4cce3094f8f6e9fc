// The bins of a rotated box as lists of weighted pixels. The samples of a bin are then placed once for all channels,
// and a pixel that several share is visited once.
#pragma once

#include <c10/util/ArrayRef.h>

#include <vector>

#include "core/blocked_sum.h"
#include "regions/geometry/rotated.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

template <class T>
struct PixelTap {
  PerAxis<int16_t> offset;  // from the bin's origin
  T weight;
};

template <class T>
struct PixelList {
  PerAxis<int> origin;
  Range rows;  // of the map, that hold all taps
  T scale;
  int end;  // of its taps among those of all bins
};

template <class T>
class RotatedTaps {
 public:
  // About what a bin takes, or 0 if the box gets no lists. They repay their making only with many channels, and a byte
  // for each of those lets a call keep the lists of all its boxes.
  static double bin_bytes(const Pooling& pooling, const RotatedBox<T>& box) {
    const PerAxis<double> sides = {std::fabs(box.axes.y.bin), std::fabs(box.axes.x.bin)};
    const double taps = 4.0 * box.axes.y.samples * box.axes.x.samples;
    const double bytes = sizeof(PixelList<T>) + sizeof(PixelTap<T>) * lesser(taps, (sides.y + 2) * (sides.x + 2));
    const bool fits = box.axes.y.samples > 0 && box.axes.x.samples > 0 && taps <= kBlockTerms &&
                      sides.y + sides.x < std::numeric_limits<int16_t>::max() / 2.0;
    return fits && bytes <= pooling.channels ? bytes : 0;
  }

  void build(const Pooling& pooling, const Box<T>& box, PerAxis<Range> bins) {
    box_ = rotated_box(pooling, box);
    bins_ = bins;
    lists_.clear();
    taps_.clear();
    const double bytes = bin_bytes(pooling, box_);
    if (bytes == 0) {
      return;
    }
    lists_.reserve(static_cast<size_t>(bins.y.size()) * bins.x.size());
    taps_.reserve(static_cast<size_t>(bins.y.size() * (bins.x.size() * (bytes - sizeof(PixelList<T>)))) /
                  sizeof(PixelTap<T>));
    for (int i = bins.y.begin; i < bins.y.end; ++i) {
      for (int j = bins.x.begin; j < bins.x.end; ++j) {
        append(RotatedBin<T>(pooling, box_, i, j));
      }
    }
  }

  const RotatedBox<T>& box() const { return box_; }
  bool has_lists() const { return !lists_.empty(); }
  const PixelList<T>& list(int i, int j) const {
    return lists_[(i - bins_.y.begin) * bins_.x.size() + j - bins_.x.begin];
  }
  c10::ArrayRef<PixelTap<T>> taps(const PixelList<T>& list) const {
    return {taps_.data() + (&list == lists_.data() ? 0 : (&list - 1)->end), taps_.data() + list.end};
  }

 private:
  // Pixels are found again in a hash table with no probing. One that has lost its slot is just listed twice.
  void append(const RotatedBin<T>& bin) {
    constexpr unsigned kSide = 8;
    uint8_t slots[kSide][kSide] = {};
    PixelTap<T> found[kBlockTerms + 1];
    found[0] = {{std::numeric_limits<int16_t>::min(), 0}, 0};  // what an empty slot names
    int count = 1;
    PixelList<T> list = {{}, {kMaxMapSide, 0}, bin.scale()};
    bin.for_each_sample_taps([&](const Tap<T>* rows, const Tap<T>* columns) C10_ALWAYS_INLINE_ATTRIBUTE {
      list.origin = count == 1 ? PerAxis<int>{rows[0].pixel, columns[0].pixel} : list.origin;
      list.rows = {lesser(list.rows.begin, rows[0].pixel), greater(list.rows.end, rows[1].pixel + 1)};
      for (int corner = 0; corner < 4; ++corner) {
        const auto y = static_cast<int16_t>(rows[corner / 2].pixel - list.origin.y);
        const auto x = static_cast<int16_t>(columns[corner % 2].pixel - list.origin.x);
        uint8_t& slot = slots[static_cast<unsigned>(y) % kSide][static_cast<unsigned>(x) % kSide];
        const bool is_new = found[slot].offset.y != y || found[slot].offset.x != x;
        found[count] = {{y, x}, 0};
        slot = is_new ? count : slot;
        count += is_new ? 1 : 0;
        found[slot].weight += rows[corner / 2].weight * columns[corner % 2].weight;
      }
    });
    taps_.insert(taps_.end(), found + 1, found + count);
    list.end = static_cast<int>(taps_.size());
    lists_.push_back(list);
  }

  RotatedBox<T> box_ = {};
  PerAxis<Range> bins_ = {};
  std::vector<PixelList<T>> lists_;
  std::vector<PixelTap<T>> taps_;
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
