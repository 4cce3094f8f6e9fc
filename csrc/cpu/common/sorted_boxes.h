// What both directions of CPU pooling prepare: boxes grouped by the map they lie on, and their taps.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/common/box_taps.h"
#include "cpu/common/copy.h"
#include "cpu/common/tasks.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The boxes on one image of one map, in the order of their rows.
struct Group {
  int map;
  int image;
  Range places;  // their indices among the sorted boxes
};

// Sorts the boxes by map and image. Padding and bad boxes go with the first image, where they read nothing. It takes 8
// bytes a box, and caches more only if that is small beside the output.
template <class T>
class SortedBoxes {
 public:
  explicit SortedBoxes(const Pooling& pooling) : pooling_(pooling), keys_(pooling.boxes.count) {
    for (int row = 0; row < pooling.boxes.count; ++row) {
      const Box<T> box = decode_box<T>(pooling, row);
      keys_[row] = first_key(box.map, box.image) + row;
    }
    std::sort(keys_.begin(), keys_.end());
    if (2 * keys_.size() * sizeof(Box<T>) <= static_cast<size_t>(pooling.pooled_elements())) {
      boxes_.reserve(keys_.size());
      for (int place = 0; place < pooling.boxes.count; ++place) {
        boxes_.push_back(decoded(place));
      }
    }
  }

  Box<T> box(int place) const { return boxes_.empty() ? decoded(place) : boxes_[place]; }

  Group group(int map, int image) const {
    const auto place_of = [&](uint64_t key) {
      return static_cast<int>(std::lower_bound(keys_.begin(), keys_.end(), key) - keys_.begin());
    };
    return {map, image, {place_of(first_key(map, image)), place_of(first_key(map, image + 1))}};
  }

  Group group_at(int place) const {
    const uint64_t number = keys_[place] / kMaxCount;
    return group(static_cast<int>(number / kMaxCount), static_cast<int>(number % kMaxCount));
  }

  // Builds all taps now, for engines that visit a box many times, unless they would outweigh the tensors.
  void cache_taps() {
    const int count = pooling_.boxes.count;
    const PerAxis<Range> largest = section_at(pooling_, 0).bins;
    double bytes = 0;
    for (int place = 0; place < count; ++place) {
      bytes += sizeof(BoxTaps<T>) +
               table_bytes<T>(pooling_, taps_per_bin(pooling_, box(place)), {largest.y.size(), largest.x.size()});
    }
    // A byte for each output element is at most half the size of the output.
    if (bytes * pooling_.sections() > static_cast<double>(pooling_.pooled_elements())) {
      return;
    }
    cached_.resize(keys_.size() * pooling_.sections());
    parallel_for(static_cast<int64_t>(cached_.size()), 32, [&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        const Section section = section_at(pooling_, static_cast<int>(k / count));
        cached_[k].build(pooling_, box(static_cast<int>(k % count)), section.offset_class, section.bins);
      }
    });
  }

  // The taps of at least these bins of a section, which are built in `spare` unless they are cached. Null if their
  // table would be too large.
  const BoxTaps<T>* taps(int place, const Box<T>& box, const Section& section, PerAxis<Range> bins,
                         BoxTaps<T>& spare) const {
    if (!cached_.empty()) {
      const size_t index = static_cast<size_t>(section.offset_class) * pooling_.planes() + section.plane;
      return &cached_[index * keys_.size() + place];
    }
    if (!fits_table(pooling_, box, {bins.y.size(), bins.x.size()})) {
      return nullptr;
    }
    spare.build(pooling_, box, section.offset_class, bins);
    return &spare;
  }

 private:
  static uint64_t first_key(uint64_t map, uint64_t image) { return (map * kMaxCount + image) * kMaxCount; }

  C10_NOINLINE Box<T> decoded(int place) const {
    return decode_box<T>(pooling_, static_cast<int>(keys_[place] % kMaxCount));
  }

  const Pooling& pooling_;
  std::vector<uint64_t> keys_;  // map, image and row
  std::vector<Box<T>> boxes_;
  std::vector<BoxTaps<T>> cached_;
};

// Some neighbouring channels of one section, which are packed and pooled together.
struct Slice {
  Section section;
  Range channels;
};

inline Slice slice_at(const Pooling& pooling, int width, int64_t index) {
  const int slices = ceil_div(pooling.class_channels(), width);
  const Section section = section_at(pooling, static_cast<int>(index / slices));
  const int first = section.channels.begin + static_cast<int>(index % slices) * width;
  return {section, {first, first + std::min(width, section.channels.end - first)}};
}

template <class S>
Block<S> map_block(const Pooling& pooling, int map, int image, const Slice& slice) {
  const Strided& pixels = pooling.maps[map].pixels;
  const int64_t channel = int64_t{slice.channels.begin} * pooling.planes() + slice.section.plane;
  return {pixels.at<S>(image, channel, 0, 0), pixels.row, pixels.column, pixels.channel * pooling.planes()};
}

// The slice's channels of a patch of one box's bins.
template <class S>
Block<S> bins_block(const Strided& bins, int row, const Slice& slice, PerAxis<Range> patch) {
  return {bins.at<S>(row, slice.channels.begin, patch.y.begin, patch.x.begin), bins.row, bins.column, bins.channel};
}

// Bins pass through a buffer, where their channels lie together and stay in cache, a patch at a time. A patch is a few
// whole rows, or a part of a very long one.
inline PerAxis<int> patch_size(PerAxis<Range> bins, int lanes) {
  const int64_t rows = select::kPatchValuesInCache / (int64_t{bins.x.size()} * lanes);
  return {static_cast<int>(std::clamp<int64_t>(rows, 1, bins.y.size())),
          std::clamp(select::kMaxPatchValues / lanes, 1, bins.x.size())};
}

// Calls body(patch) in row-major order.
template <class Body>
ROI_OPS_INLINE void for_each_patch(PerAxis<Range> bins, PerAxis<int> size, const Body& body) {
  for (int top = bins.y.begin; top < bins.y.end; top += size.y) {
    for (int left = bins.x.begin; left < bins.x.end; left += size.x) {
      body(PerAxis<Range>{bins.y & Range{top, top + size.y}, bins.x & Range{left, left + size.x}});
    }
  }
}

// The taps of some bins of one box, patch by patch: from one table, or from one for each patch if that is too large.
template <class T>
class PatchTaps {
 public:
  PatchTaps(const Pooling& pooling, const SortedBoxes<T>& sorted, int place, const Box<T>& box, const Section& section,
            PerAxis<Range> bins, int lanes, BoxTaps<T>& spare)
      : pooling_(pooling),
        box_(box),
        offset_class_(section.offset_class),
        spare_(spare),
        whole_(sorted.taps(place, box, section, bins, spare)),
        size_(patch_size(bins, lanes)) {
    while (whole_ == nullptr && size_.y * size_.x > 1 && !fits_table(pooling, box, size_)) {
      (size_.y > 1 ? size_.y : size_.x) /= 2;
    }
  }

  PerAxis<int> size() const { return size_; }

  const BoxTaps<T>& of(PerAxis<Range> patch) {
    if (whole_ != nullptr) {
      return *whole_;
    }
    spare_.build(pooling_, box_, offset_class_, patch);
    return spare_;
  }

 private:
  const Pooling& pooling_;
  const Box<T>& box_;
  int offset_class_;
  BoxTaps<T>& spare_;
  const BoxTaps<T>* whole_;
  PerAxis<int> size_;
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
