// A 4-D tensor as plain data.
#pragma once

#include "core/portable.h"

namespace roi_ops {

// Element (n, c, y, x) of a 4-D tensor lies at n * batch + c * channel + y * row + x * column.
struct Strided {
  void* data;
  int64_t batch;
  int64_t channel;
  int64_t row;
  int64_t column;

  ROI_OPS_INLINE int64_t offset(int64_t n, int64_t c, int64_t y, int64_t x) const {
    return n * batch + c * channel + y * row + x * column;
  }
  template <class S>
  ROI_OPS_INLINE S* at(int64_t n, int64_t c, int64_t y, int64_t x) const {
    return static_cast<S*>(data) + offset(n, c, y, x);
  }
};

// Whether `count` channels, from any multiple of `count` on, can be moved with aligned vector instructions.
ROI_OPS_INLINE bool holds_packs(const Strided& tensor, int count, int element_size) {
  const int bytes = lesser(count * element_size, 16);
  return tensor.channel == 1 && reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0 && tensor.batch % count == 0 &&
         tensor.row % count == 0 && tensor.column % count == 0;
}

inline bool has_same_strides(const Strided& a, const Strided& b) {
  return a.batch == b.batch && a.channel == b.channel && a.row == b.row && a.column == b.column;
}

// Whether the elements of each channel lie together, in row-major order.
inline bool has_dense_planes(const Strided& tensor, PerAxis<int> size) {
  return (size.x == 1 || tensor.column == 1) && (size.y == 1 || tensor.row == size.x);
}

inline Strided channels_last_strides(void* data, int channels, PerAxis<int> size) {
  return {data, int64_t{size.y} * size.x * channels, 1, int64_t{size.x} * channels, channels};
}

inline Strided contiguous_strides(void* data, int channels, PerAxis<int> size) {
  return {data, int64_t{size.y} * size.x * channels, int64_t{size.y} * size.x, size.x, 1};
}

}  // namespace roi_ops
