// The pieces in which CPU pooling takes a box: slices of its channels, and patches of its bins.
#pragma once

#include "core/cpu/copy.h"
#include "regions/cpu/sorted_boxes.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Some neighbouring channels of one section, which are packed and pooled together.
struct Slice {
  Section section;
  Range channels;

  bool has_bins() const { return !section.bins.y.empty() && !section.bins.x.empty(); }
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

// Calls body with a value of the type of `pooling.pooled`, for maps stored as S.
template <class S, class Body>
ROI_OPS_INLINE void with_pooled_type(const Pooling& pooling, const Body& body) {
  pooling.wide_pooled ? body(Compute<S>{}) : body(Pooled<S>{});
}

// Whether vectors of `lanes` can use these bins where they lie, with no buffer.
template <class T, class S>
bool holds_vectors(const Strided& bins, const Slice& slice, int lanes) {
  return std::is_same_v<S, T> && (bins.channel == 1 || lanes == 1) && slice.channels.size() == lanes;
}

// Other bins pass through a buffer, where their channels lie together and stay in cache, a patch at a time. A patch is
// a few whole rows, or a part of a very long one.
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
