// The taps of a box's bins: in a table if that stays small, and otherwise streamed a piece at a time.
#pragma once

#include <c10/macros/Macros.h>
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <vector>

#include "regions/cpu/rotated_taps.h"
#include "regions/geometry/bin_taps.h"
#include "regions/plan/cpu.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// About the most taps that one bin has along each axis.
template <class T>
PerAxis<double> taps_per_bin(const Pooling& pooling, const Box<T>& box) {
  const Sampling& sampling = pooling.sampling;
  const auto of_axis = [&](const Axis<T>& axis, int size) {
    const double pixels = lesser<double>(std::fabs(axis.bin) + 3, size);
    const double samples = greater<double>(axis.samples, 0);
    return pooling.averages() ? lesser(2 * samples, pixels) : 2 * lesser(samples, pixels + kMaxSamplingRatio);
  };
  if (sampling.kind == BinKind::Volume) {
    const Box3d<T> cuboid = box_3d(pooling, box);
    const Volume& volume = sampling.volume;
    return {of_axis(cuboid.z, volume.z.size) * of_axis(cuboid.y, volume.y.size), of_axis(cuboid.x, volume.x.size)};
  }
  if (has_whole_pixels(sampling.kind) && !pooling.averages()) {
    return {0, 0};
  }
  const PerAxis<int> size = pooling.maps[box.map].size;
  return {of_axis(box.axes.y, size.y), of_axis(box.axes.x, size.x)};
}

template <class T>
double table_bytes(const Pooling& pooling, PerAxis<double> taps, PerAxis<int> bins) {
  const PerAxis<int> lists = list_counts(pooling, bins);
  return lists.y * (sizeof(Taps<T>) + taps.y * sizeof(Tap<T>)) + lists.x * (sizeof(Taps<T>) + taps.x * sizeof(Tap<T>));
}

template <class T>
double table_bytes(const Pooling& pooling, const Box<T>& box, PerAxis<int> bins) {
  return pooling.is(BinKind::Rotated) ? RotatedTaps<T>::bin_bytes(pooling, rotated_box(pooling, box)) * bins.y * bins.x
                                      : table_bytes<T>(pooling, taps_per_bin(pooling, box), bins);
}

template <class T>
bool fits_table(const Pooling& pooling, const Box<T>& box, PerAxis<int> bins) {
  return table_bytes(pooling, box, bins) <= select::kMaxTableBytes;
}

// The taps of one box for some of its bins.
template <class T>
class BoxTaps {
 public:
  void build(const Pooling& pooling, const Box<T>& box, int offset_class, PerAxis<Range> bins) {
    if (pooling.is(BinKind::Rotated)) {
      return rotated_.build(pooling, box, bins);
    }
    // A maximum needs its samples in order. It has few enough, because an argmax is an int32.
    const PerAxis<double> likely = taps_per_bin(pooling, box);
    streamed_ = pooling.averages() && table_bytes<T>(pooling, likely, {1, 1}) > select::kMaxTableBytes;
    if (streamed_) {
      return;
    }
    first_ = {bins.y.begin, bins.x.begin};
    columns_ = bins.x.size();
    per_bin_ = pooling.is(BinKind::Deformable);
    const PerAxis<int> counts = list_counts(pooling, {bins.y.size(), columns_});
    y_lists_ = counts.y;
    lists_.resize(counts.y + counts.x);
    taps_.resize(std::max(taps_.size(), static_cast<size_t>(counts.y * likely.y + counts.x * likely.x)));
    const bool ranges_suffice = has_whole_pixels(pooling.sampling.kind) && !pooling.averages();
    size_t used = 0;
    for (int list = 0; list < static_cast<int>(lists_.size()); ++list) {
      const Dim dim = list < y_lists_ ? Dim::Y : Dim::X;
      const int k = dim == Dim::Y ? list : list - y_lists_;
      const int i = first_.y + (per_bin_ ? k / columns_ : k);
      const int j = first_.x + (per_bin_ ? k % columns_ : k);
      for (;;) {
        const auto room = static_cast<int>(std::min<size_t>(taps_.size() - used, kMaxCount));
        lists_[list] = {write_bin_taps(pooling, box, offset_class, i, j, dim, taps_.data() + used, room), nullptr};
        lists_[list].count = ranges_suffice ? 0 : lists_[list].count;
        if (lists_[list].count <= room) {
          break;
        }
        taps_.resize(taps_.size() * 3 / 2 + 8);
      }
      used += lists_[list].count;
    }
    const Tap<T>* next = taps_.data();
    for (Taps<T>& list : lists_) {
      list.taps = next;
      next += list.count;
    }
  }

  // Whether even one bin has too many taps, so that there is no table.
  bool streamed() const { return streamed_; }
  const Taps<T>& y(int i, int j) const { return lists_[per_bin_ ? bin(i, j) : i - first_.y]; }
  const Taps<T>& x(int i, int j) const { return lists_[y_lists_ + (per_bin_ ? bin(i, j) : j - first_.x)]; }
  const RotatedTaps<T>& rotated() const { return rotated_; }

 private:
  int bin(int i, int j) const { return (i - first_.y) * columns_ + j - first_.x; }

  std::vector<Tap<T>> taps_;
  std::vector<Taps<T>> lists_;
  RotatedTaps<T> rotated_;
  PerAxis<int> first_ = {};
  int columns_ = 0;
  int y_lists_ = 0;
  bool per_bin_ = false;
  bool streamed_ = false;
};

// For max mode. Calls body(number, y taps, x taps) for each sample on the map, in row-major order.
template <class T, class Body>
ROI_OPS_INLINE void for_each_sample(const Taps<T>& y, const Taps<T>& x, const Body& body) {
  for (int u = 0; u < y.count; u += 2) {
    for (int v = 0; v < x.count; v += 2) {
      body(sample_number(y.on_map.begin + u / 2, x.on_map.begin + v / 2, x.total), y.taps + u, x.taps + v);
    }
  }
}

// Calls body(taps) for the taps that an axis has on `pixels`, a piece at a time, and at least once.
template <class T, class BinAxis>
C10_NOINLINE void for_each_piece(const BinAxis& axis, Range pixels, c10::function_ref<void(const Taps<T>&)> body) {
  constexpr int kPieceTaps = 1024;
  Tap<T> taps[kPieceTaps];
  Taps<T> piece = {{0, axis.scale(), {}, 0}, taps};
  axis.for_each_merged(pixels, [&](Tap<T> tap) {
    if (piece.count == kPieceTaps) {
      body(piece);
      piece.count = 0;
    }
    taps[piece.count++] = tap;
  });
  body(piece);
}

// Calls body(y, x) with lists of taps whose outer products make up the part of an average that lies on `pixels`.
template <class T>
C10_NOINLINE void stream_taps(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                              PerAxis<Range> pixels, c10::function_ref<void(const Taps<T>&, const Taps<T>&)> body) {
  with_axes(pooling, box, offset_class, i, j, [&](const auto& axes) {
    for_each_piece<T>(axes.y, pixels.y, [&](const Taps<T>& y) {
      for_each_piece<T>(axes.x, pixels.x, [&](const Taps<T>& x) { body(y, x); });
    });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
