// What both directions of CPU pooling prepare: boxes grouped by the map they lie on, and their taps.
#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "core/cpu/tasks.h"
#include "regions/cpu/box_taps.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The boxes on one image of one map.
struct Group {
  int map;
  int image;
  Range places;  // their indices among the sorted boxes
};

// Sorts the boxes by map, image, size class and position along the map's band axis. Neighbours then share pixels in
// cache, and a search finds the boxes that reach a band. Padding and bad boxes go with the first image, where they read
// nothing. It takes 16 bytes a box, and caches more only if that is small beside the output.
template <class T>
class SortedBoxes {
 public:
  explicit SortedBoxes(const Pooling& pooling) : pooling_(pooling), entries_(pooling.boxes.count) {
    parallel_each(pooling_.boxes.count, kBoxesPerThread, [&](int row) {
      const Box<T> box = decode_box<T>(pooling, row);
      const Dim axis = select::band_axis(pooling.maps[box.map].size);
      const Range reach = box.pooled() ? along(axis, pixels_reached(pooling, box)) : Range{0, 0};
      const int size_class = std::ilogb(reach.size() | 1) / 2;
      entries_[row] = {key(group_number(box.map, box.image), size_class, reach.begin), reach.end, row};
    });
    std::sort(entries_.begin(), entries_.end(),
              [](const Entry& a, const Entry& b) { return std::tie(a.key, a.row) < std::tie(b.key, b.row); });
    if (2 * entries_.size() * sizeof(Box<T>) <= static_cast<size_t>(pooling.pooled_elements())) {
      boxes_.resize(entries_.size());
      parallel_each(pooling_.boxes.count, kBoxesPerThread, [&](int place) { boxes_[place] = decoded(place); });
    }
  }

  int row(int place) const { return entries_[place].row; }
  Range reach(int place) const { return entries_[place].reach(); }  // along the band axis
  Box<T> box(int place) const { return boxes_.empty() ? decoded(place) : boxes_[place]; }

  ROI_OPS_INLINE void prefetch(int place) const {
    boxes_.empty() ? __builtin_prefetch(&entries_[place]) : __builtin_prefetch(&boxes_[place]);
  }

  Group group(int map, int image) const {
    const uint64_t number = group_number(map, image);
    const int begin = first_from(key(number, 0, 0), {0, pooling_.boxes.count});
    return {map, image, {begin, first_from(key(number + 1, 0, 0), {begin, pooling_.boxes.count})}};
  }

  Group group_at(int place) const {
    const uint64_t number = entries_[place].key / kPositions / kSizeClasses;
    return group(static_cast<int>(number / kMaxCount), static_cast<int>(number % kMaxCount));
  }

  // The rows or columns that a box of this map reaches on average.
  int64_t mean_reach(int map) const {
    const Range places = {group(map, 0).places.begin, group(map + 1, 0).places.begin};
    int64_t total = 0;
    for (int place = places.begin; place < places.end; ++place) {
      total += entries_[place].reach().size();
    }
    return total / std::max(places.size(), 1);
  }

  // Calls visit(place), in order, for the boxes of the group that reach these rows or columns.
  template <class Visit>
  void for_each_reaching(const Group& group, Range band, const Visit& visit) const {
    const uint64_t number = group_number(group.map, group.image);
    for (Range rest = group.places; !rest.empty();) {
      const auto size_class = static_cast<int>(entries_[rest.begin].key / kPositions % kSizeClasses);
      const int longest = 4 << (2 * size_class);
      rest.begin = first_from(key(number, size_class, std::max(band.begin - longest, 0)), rest);
      for (; !rest.empty() && entries_[rest.begin].key < key(number, size_class, band.end); ++rest.begin) {
        if (!(entries_[rest.begin].reach() & band).empty()) {
          visit(rest.begin);
        }
      }
      rest.begin = first_from(key(number, size_class + 1, 0), rest);
    }
  }

  // Builds all taps now, for engines that visit a box many times, unless they would outweigh the tensors.
  void cache_taps() {
    const PerAxis<int> bins = pooling_.sampling.bins;
    const int classes = pooling_.deformation.classes;
    // A byte for each output element is at most half the size of the output.
    double room = std::max(static_cast<double>(pooling_.pooled_elements()), select::kMaxTableBytes) / classes;
    for (int place = 0; place < pooling_.boxes.count; ++place) {
      room -= sizeof(BoxTaps<T>) + table_bytes(pooling_, box(place), bins);
      if (room < 0) {
        return;
      }
    }
    cached_.resize(entries_.size() * classes);
    parallel_each(pooling_.boxes.count, kTablesPerThread, [&](int place) {
      for (int k = 0; k < classes; ++k) {
        cached_[k * entries_.size() + place].build(pooling_, box(place), k, {{0, bins.y}, {0, bins.x}});
      }
    });
  }

  // The taps of at least these bins of a section, which are built in `spare` unless they are cached. Null if their
  // table would be too large.
  const BoxTaps<T>* taps(int place, const Box<T>& box, const Section& section, PerAxis<Range> bins,
                         BoxTaps<T>& spare) const {
    if (!cached_.empty()) {
      return &cached_[section.offset_class * entries_.size() + place];
    }
    if (!fits_table(pooling_, box, {bins.y.size(), bins.x.size()})) {
      return nullptr;
    }
    spare.build(pooling_, box, section.offset_class, bins);
    return &spare;
  }

 private:
  static constexpr uint64_t kPositions = uint64_t{2} * kMaxMapSide;
  static constexpr uint64_t kSizeClasses = 16;  // each a factor of 4
  static constexpr int64_t kBoxesPerThread = 512;
  static constexpr int64_t kTablesPerThread = 32;

  struct Entry {
    uint64_t key;
    int reach_end;
    int row;

    Range reach() const { return {static_cast<int>(key % kPositions), reach_end}; }
  };

  static uint64_t group_number(uint64_t map, uint64_t image) { return map * kMaxCount + image; }

  static uint64_t key(uint64_t group, int size_class, int position) {
    return (group * kSizeClasses + size_class) * kPositions + position;
  }

  int first_from(uint64_t least, Range places) const {
    const auto found = std::partition_point(entries_.begin() + places.begin, entries_.begin() + places.end,
                                            [least](const Entry& entry) { return entry.key < least; });
    return static_cast<int>(found - entries_.begin());
  }

  C10_NOINLINE Box<T> decoded(int place) const { return decode_box<T>(pooling_, entries_[place].row); }

  const Pooling& pooling_;
  std::vector<Entry> entries_;
  std::vector<Box<T>> boxes_;
  std::vector<BoxTaps<T>> cached_;
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
