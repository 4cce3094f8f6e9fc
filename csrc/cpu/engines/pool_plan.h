// What both directions of CPU pooling prepare: boxes grouped by the map they lie on, and their taps.
#pragma once

#include <c10/util/ArrayRef.h>

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "cpu/engines/copy.h"
#include "cpu/engines/tasks.h"
#include "geometry/bin_taps.h"
#include "geometry/turned.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The taps of one box for the bins of one section. A turned box has none: its samples are placed as they are used.
template <class T>
class BoxTaps {
 public:
  void build(const Pooling& pooling, const Box<T>& box, const Section& section) {
    if (pooling.sampling.form == BoxForm::Turned) {
      turned_ = turned_box(pooling, box);
      return;
    }
    first_ = {section.bins.y.begin, section.bins.x.begin};
    columns_ = section.bins.x.size();
    per_bin_ = pooling.deformed();
    const int rows = section.bins.y.size();
    y_lists_ = per_bin_ ? rows * columns_ : rows;
    lists_.resize(y_lists_ + (per_bin_ ? y_lists_ : columns_));
    size_t used = 0;
    for (int list = 0; list < static_cast<int>(lists_.size()); ++list) {
      const Dim dim = list < y_lists_ ? Dim::Y : Dim::X;
      const int k = dim == Dim::Y ? list : list - y_lists_;
      const int i = first_.y + (per_bin_ ? k / columns_ : k);
      const int j = first_.x + (per_bin_ ? k % columns_ : k);
      for (;;) {
        const auto room = static_cast<int>(std::min<size_t>(taps_.size() - used, std::numeric_limits<int>::max() / 2));
        lists_[list] = {write_bin_taps(pooling, box, section.offset_class, i, j, dim, taps_.data() + used, room),
                        nullptr};
        if (lists_[list].count <= room) {
          break;
        }
        taps_.resize(std::max(2 * taps_.size(), 4 * lists_.size()));
      }
      used += lists_[list].count;
    }
    const Tap<T>* next = taps_.data();
    for (Taps<T>& list : lists_) {
      list.taps = next;
      next += list.count;
    }
  }

  const Taps<T>& y(int i, int j) const { return lists_[per_bin_ ? bin(i, j) : i - first_.y]; }
  const Taps<T>& x(int i, int j) const { return lists_[y_lists_ + (per_bin_ ? bin(i, j) : j - first_.x)]; }
  const TurnedBox<T>& turned() const { return turned_; }

 private:
  int bin(int i, int j) const { return (i - first_.y) * columns_ + j - first_.x; }

  std::vector<Tap<T>> taps_;
  std::vector<Taps<T>> lists_;
  TurnedBox<T> turned_ = {};
  PerAxis<int> first_ = {};
  int columns_ = 0;
  int y_lists_ = 0;
  bool per_bin_ = false;
};

// The boxes on one image of one map, in the order of their rows.
template <class T>
struct Group {
  int map;
  int image;
  c10::ArrayRef<Box<T>> boxes;
};

template <class T>
class PoolPlan {
 public:
  explicit PoolPlan(const Pooling& pooling) : pooling_(pooling), boxes_(pooling.boxes.count) {
    for (int row = 0; row < pooling.boxes.count; ++row) {
      boxes_[row] = decode_box<T>(pooling, row);
    }
    std::sort(boxes_.begin(), boxes_.end(), [](const Box<T>& a, const Box<T>& b) {
      return std::make_pair(group_key(a), a.row) < std::make_pair(group_key(b), b.row);
    });
  }

  // Ordered by group. Boxes that are not pooled count to the first, where they read nothing.
  c10::ArrayRef<Box<T>> boxes() const { return boxes_; }

  Group<T> group(int map, int image) const {
    Box<T> probe = {};
    probe.map = map;
    probe.image = image;
    const auto [begin, end] = std::equal_range(boxes().begin(), boxes().end(), probe, [](const auto& a, const auto& b) {
      return group_key(a) < group_key(b);
    });
    return {map, image, {begin, end}};
  }

  // Builds all taps now, for engines that visit a box many times, unless they would outweigh the tensors.
  void remember_taps() {
    const Sampling& sampling = pooling_.sampling;
    const int64_t lists = pooling_.deformed() ? pooling_.bin_count() * pooling_.deformation.classes : 0;
    double bytes = 0;
    for (const Box<T>& box : boxes_) {
      for (const Dim dim : {Dim::Y, Dim::X}) {
        const int64_t own =
            int64_t{along(dim, sampling.bins)} * (dim == Dim::Y ? sampling.groups.x : sampling.groups.y);
        bytes += static_cast<double>(std::max(lists, own)) * (sizeof(Taps<T>) + likely_taps(box, dim) * sizeof(Tap<T>));
      }
      bytes += static_cast<double>(sizeof(BoxTaps<T>)) * pooling_.sections();
    }
    if (bytes > static_cast<double>(pooling_.pooled_elements())) {  // at most half the size of the smallest dtype
      return;
    }
    remembered_.resize(boxes_.size() * pooling_.sections());
    parallel_for(static_cast<int64_t>(remembered_.size()), 32, [&](int64_t begin, int64_t end) {
      for (int64_t k = begin; k < end; ++k) {
        const auto section = static_cast<int>(k / pooling_.boxes.count);
        remembered_[k].build(pooling_, boxes_[k % pooling_.boxes.count], section_at(pooling_, section));
      }
    });
  }

  // `box` is an element of boxes().
  const BoxTaps<T>& taps(const Box<T>& box, const Section& section, BoxTaps<T>& spare) const {
    if (remembered_.empty()) {
      spare.build(pooling_, box, section);
      return spare;
    }
    const size_t index = static_cast<size_t>(section.offset_class) * pooling_.planes() + section.plane;
    return remembered_[index * boxes_.size() + (&box - boxes_.data())];
  }

 private:
  double likely_taps(const Box<T>& box, Dim dim) const {
    const auto of_axis = [](const Axis<T>& axis) { return 2 * clamped<double>(axis.samples, 0, kMaxExactSamples); };
    if (pooling_.sampling.form == BoxForm::Solid) {
      const SolidBox<T> solid = solid_box(pooling_, box);
      return dim == Dim::Y ? of_axis(solid.z) * of_axis(solid.y) : of_axis(solid.x);
    }
    return pooling_.sampling.form == BoxForm::Turned ? 0 : of_axis(along(dim, box.axes));
  }

  static std::pair<int, int> group_key(const Box<T>& box) { return {box.map, box.image}; }

  const Pooling& pooling_;
  std::vector<Box<T>> boxes_;
  std::vector<BoxTaps<T>> remembered_;
};

// A run of one section's channels: the unit that is packed and pooled together.
struct Slice {
  Section section;
  Range channels;
};

inline int64_t slice_count(const Pooling& pooling, int width) {
  return int64_t{pooling.sections()} * ceil_div(pooling.class_channels(), width);
}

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

// The slice's bins of one box, from bin row `i` on.
template <class S>
Block<S> bins_block(const Strided& bins, int row, const Slice& slice, int i) {
  return {bins.at<S>(row, slice.channels.begin, i, slice.section.bins.x.begin), bins.row, bins.column, bins.channel};
}

// Bins pass through a buffer of about this many values, where their channels lie together and stay in cache.
constexpr int kBufferValues = 8192;

inline int rows_per_buffer(int columns, int lanes) {
  return static_cast<int>(std::max<int64_t>(1, kBufferValues / (int64_t{columns} * lanes)));
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
