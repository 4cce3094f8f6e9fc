// Copies between layouts and types: how channels get next to each other and back.
#pragma once

#include <cstring>

#include "core/cpu/vector.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Pixels or bins by channels.
template <class S>
struct Matrix {
  S* data;
  int64_t item_stride;
  int64_t channel_stride;

  S* at(int64_t item, int64_t channel) const { return data + item * item_stride + channel * channel_stride; }
};

// The 16-bit types are made from a float.
template <class To, class From>
ROI_OPS_INLINE To converted(From value) {
  return static_cast<To>(
      static_cast<std::conditional_t<std::is_class_v<To> && std::is_same_v<From, double>, float, From>>(value));
}

template <class From, class To>
ROI_OPS_INLINE void copy_run(const From* from, To* to, int64_t count) {
  int64_t k = 0;
  if constexpr (kIsFloat<From> && std::is_same_v<Compute<From>, Compute<To>>) {
    constexpr int kStep = kLanes<Compute<From>>;
    for (; k + kStep <= count; k += kStep) {
      store_lanes(to + k, load_lanes(from + k));
    }
  }
  for (; k < count; ++k) {
    to[k] = converted<To>(from[k]);
  }
}

// Rows and columns of the square that is transposed in registers.
constexpr int kSquare = kLanes<float>;
// It pays where a row of a square is a whole cache line, as with AVX-512. With AVX2 it measured slower.
constexpr bool kPrefetchesStores = kSquare * sizeof(float) >= 64;
// Pixels with more channels than this lie on pages of their own, so each of them is a stream too.
constexpr int64_t kFarStride = 1024;

template <class From, class To>
ROI_OPS_INLINE void transpose_square(const From* from, int64_t from_stride, To* to, int64_t to_stride) {
  if constexpr (sizeof(From) == sizeof(float) && sizeof(To) == sizeof(float)) {
    // Only bits move, so int32 can go this way too.
    at::vec::transpose_mxn<float, kSquare, kSquare>(reinterpret_cast<const float*>(from), from_stride,
                                                    reinterpret_cast<float*>(to), to_stride);
  } else {
    float before[kSquare][kSquare];
    float after[kSquare][kSquare];
    for (int row = 0; row < kSquare; ++row) {
      store_lanes(before[row], load_lanes(from + row * from_stride));
    }
    at::vec::transpose_mxn<float, kSquare, kSquare>(before[0], kSquare, after[0], kSquare);
    for (int row = 0; row < kSquare; ++row) {
      store_lanes(to + row * to_stride, load_lanes(after[row]));
    }
  }
}

// A square touches more streams than the processor follows by itself.
template <class S>
ROI_OPS_INLINE void prefetch_rows(const S* first, int64_t stride) {
  constexpr uintptr_t kBytesAhead = 256;
  for (int row = 0; row < kSquare; ++row) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the tensor
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(first + row * stride) + kBytesAhead),
                       0, 2);
  }
}

// Not inlined: it has many callers, and each call moves at least a square. ATen's transposition is inlined into it, or
// each square would pass through the stack.
template <class From, class To>
[[gnu::flatten]] C10_NOINLINE void copy_matrix(Matrix<From> from, Matrix<To> to, int64_t items, int64_t channels) {
  if (from.channel_stride == 1 && to.channel_stride == 1 && channels >= kSquare / 2) {
    for (int64_t item = 0; item < items; ++item) {
      copy_run(from.at(item, 0), to.at(item, 0), channels);
    }
    return;
  }
  if constexpr (sizeof(From) <= sizeof(float) && sizeof(To) <= sizeof(float)) {
    const bool packs = from.item_stride == 1 && to.channel_stride == 1;
    const bool unpacks = from.channel_stride == 1 && to.item_stride == 1;
    if ((packs || unpacks) && items >= kSquare && channels >= kSquare) {
      const int64_t from_stride = packs ? from.channel_stride : from.item_stride;
      const int64_t to_stride = packs ? to.item_stride : to.channel_stride;
      // Ragged ends are covered by squares that overlap the ones before.
      for (int64_t c = 0; c < channels; c += kSquare) {
        const int64_t channel = std::min(c, channels - kSquare);
        for (int64_t k = 0; k < items; k += kSquare) {
          const int64_t item = std::min(k, items - kSquare);
          if (packs || from_stride > kFarStride) {
            prefetch_rows(from.at(item, channel), from_stride);
          }
          if (packs ? to_stride > kFarStride : kPrefetchesStores) {
            prefetch_rows(to.at(item, channel), to_stride);
          }
          transpose_square(from.at(item, channel), from_stride, to.at(item, channel), to_stride);
        }
      }
      return;
    }
  }
  if (items == 1) {  // a position-sensitive bin, whose cache misses overlap best in a tight loop
    for (int64_t channel = 0; channel < channels; ++channel) {
      *to.at(0, channel) = converted<To>(*from.at(0, channel));
    }
    return;
  }
  if (from.item_stride == 1 && to.item_stride == 1) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      copy_run(from.at(0, channel), to.at(0, channel), items);
    }
    return;
  }
  constexpr int64_t kItemsInCache = 256;  // from one channel to the next
  for (int64_t first = 0; first < items; first += kItemsInCache) {
    for (int64_t channel = 0; channel < channels; ++channel) {
#pragma GCC unroll 4
      for (int64_t item = first, end = std::min(first + kItemsInCache, items); item < end; ++item) {
        *to.at(item, channel) = converted<To>(*from.at(item, channel));
      }
    }
  }
}

// Rows by columns by channels: a piece of a map, or of a box's bins.
template <class S>
struct Block {
  S* data;
  int64_t row_stride;
  int64_t column_stride;
  int64_t channel_stride;

  S* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Block from(int64_t row, int64_t column) const { return {at(row, column), row_stride, column_stride, channel_stride}; }
  Matrix<S> line(int64_t row) const { return {at(row, 0), column_stride, channel_stride}; }
};

// A dense block whose channels lie together.
template <class S>
Block<S> channels_last_block(S* data, int64_t columns, int64_t lanes) {
  return {data, columns * lanes, lanes, 1};
}

template <class From, class To>
void copy_block(Block<From> from, Block<To> to, int64_t rows, int64_t columns, int64_t channels) {
  if (from.row_stride == columns * from.column_stride && to.row_stride == columns * to.column_stride) {
    copy_matrix(from.line(0), to.line(0), rows * columns, channels);
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    copy_matrix(from.line(row), to.line(row), columns, channels);
  }
}

template <class S>
void fill_zeros(Matrix<S> matrix, int64_t pixels, int channels) {
  if (matrix.channel_stride == 1 && matrix.item_stride == channels) {
    std::memset(static_cast<void*>(matrix.data), 0, pixels * channels * sizeof(S));
  } else if (matrix.item_stride == 1) {
    for (int channel = 0; channel < channels; ++channel) {
      std::memset(static_cast<void*>(matrix.at(0, channel)), 0, pixels * sizeof(S));
    }
  } else {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int channel = 0; channel < channels; ++channel) {
        *matrix.at(pixel, channel) = S(0);
      }
    }
  }
}

template <class S>
void fill_zeros(Block<S> block, PerAxis<int> size, int channels) {
  const int together = block.row_stride == size.x * block.column_stride ? size.y : 1;
  for (int row = 0; row < size.y; row += together) {
    fill_zeros(block.line(row), int64_t{together} * size.x, channels);
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
