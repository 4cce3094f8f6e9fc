// Writing a line of windows from a row of the image. Without weights it only moves bits.
#pragma once

#include <cstring>

#include "windows/cpu/weights.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// The compiler fills this in registers, which it does not do for an array that ends in zeros.
using FloatLanes = float __attribute__((vector_size(sizeof(Vec<float>))));

// Up to a vector, if they are to be rounded.
template <int Count, class T, class S>
ROI_OPS_INLINE void store_piece(const T (&values)[Count], S* to) {
  if constexpr (std::is_same_v<S, T>) {
    std::memcpy(to, values, sizeof(values));
  } else if constexpr (Count == 1) {
    *to = values[0];
  } else {
    FloatLanes lanes = {};
    for (int k = 0; k < Count; ++k) {
      lanes[k] = values[k];
    }
    S narrow[kLanes<T>];
    store_lanes(narrow, Vec<T>::loadu(&lanes));
    std::memcpy(static_cast<void*>(to), narrow, Count * sizeof(S));
  }
}

template <int Count, class T, class Step, class Weights, class S>
ROI_OPS_INLINE void move_piece(const T* __restrict from, Step step, Weights weights, S* __restrict to) {
  if constexpr (!std::is_same_v<Step, One>) {
    T values[Count];
    constexpr int kGroup = std::min(Count, 4);  // an offset for each element would not fit in the registers
    for (int first = 0; first < Count; first += kGroup, from += kGroup * step) {
      const T* group = std::is_integral_v<Step> ? opaque_pointer(from) : from;
      for (int k = 0; k < kGroup; ++k) {
        values[first + k] = weighted(weights, first + k, group[k * step]);
      }
    }
    store_piece(values, to);
  } else if constexpr (std::is_same_v<Weights, Unweighted>) {
    std::memcpy(static_cast<void*>(to), from, Count * sizeof(S));
  } else if constexpr (Count > kLanes<T>) {
    store_pair(to, weighted(weights, 0, load_lanes(from)), weighted(weights, kLanes<T>, load_lanes(from + kLanes<T>)));
  } else if constexpr (Count == kLanes<T>) {
    store_lanes(to, weighted(weights, 0, load_lanes(from)));
  } else {
    T values[Count];
#pragma GCC unroll 1  // or it would be unrolled before it is turned into vectors
    for (int k = 0; k < Count; ++k) {
      values[k] = weighted(weights, k, from[k]);
    }
    store_piece(values, to);
  }
}

// The last piece overlaps the one before, which costs less than a loop over a ragged end. Only a long run has over two.
template <int Piece, bool kLong, class T, class Step, class Weights, class S>
ROI_OPS_INLINE void move_run(const T* __restrict from, Step step, Weights weights, S* __restrict to, int64_t length) {
  if constexpr (kLong && std::is_same_v<Step, std::integral_constant<int64_t, 2>> && std::is_same_v<S, T>) {
    constexpr int64_t kShuffledLength = 64;  // from which the compiler's loop, which shuffles whole vectors, is faster
    if (length >= kShuffledLength) {
      for (int64_t k = 0; k < length; ++k) {
        to[k] = weighted(weights, k, from[k * step]);
      }
      return;
    }
  }
  const int64_t last = length - Piece;
  for (int64_t k = 0; k < last && (kLong || k == 0); k += Piece) {
    move_piece<Piece>(from + k * step, step, weights + k, to + k);
  }
  move_piece<Piece>(from + last * step, step, weights + last, to + last);
}

// Calls `body` with the greatest power of two, up to Count, that fits in `length`.
template <int Count, class Body>
ROI_OPS_INLINE void with_piece(int64_t length, const Body& body) {
  if constexpr (Count > 1) {
    if (length < Count) {
      return with_piece<Count / 2>(length, body);
    }
  }
  body(std::integral_constant<int, Count>{});
}

template <class Step, class Weights, class S>
constexpr int most_in_piece() {
  if (!std::is_same_v<Step, One>) {
    return sizeof(S) < 4 ? std::min(8, kLanes<float>) : 4;
  }
  return (std::is_same_v<Weights, Unweighted> ? 32 : sizeof(Vec<float>)) / sizeof(S);
}

// `count` runs of `length` elements, at least one, and how far apart the runs lie.
struct Runs {
  int64_t length;
  int64_t count = 1;
  int64_t from_stride = 0;
  int64_t to_stride = 0;
};

// Where values are rounded to 16 bits, it may read a vector past the end of a run and of its weights.
template <class T, class Step, class Weights, class S>
ROI_OPS_INLINE void move_runs(const T* from, Step step, Weights weights, S* to, Runs runs) {
  constexpr int kMost = most_in_piece<Step, Weights, S>();
  with_piece<kMost>(runs.length, [&](auto piece) C10_ALWAYS_INLINE_ATTRIBUTE {
    for (int64_t run = 0; run < runs.count; ++run, from += runs.from_stride, to += runs.to_stride) {
      if constexpr (!std::is_same_v<S, T> && std::is_same_v<Step, One> && piece < kLanes<float>) {
        S narrow[kLanes<T>];  // one rounding for both pieces
        store_lanes(narrow, weighted(weights, 0, load_lanes(from)));
        move_run<piece, false>(narrow, kOne, Unweighted{}, to, runs.length);
      } else {
        move_run<piece, piece == kMost>(from, step, weights, to, runs.length);
      }
    }
  });
}

// Some taps of a window, or one tap of some windows, that lie on one side of the image.
struct Overhang {
  int64_t count;
  int64_t position;
  int64_t position_step;
  int64_t to_step;
};

// Writes zeros, unless the padding repeats pixels.
template <class T, class S>
ROI_OPS_INLINE void write_padding(const LineLayout& layout, const T* row, S* to, Overhang taps) {
  if (taps.count == 0) {
    return;
  }
  const int64_t depth = layout.depth;
  if constexpr (std::is_integral_v<T>) {
    if (layout.repeats) {
      const T* from = row + layout.padding.source(layout.x, taps.position) * depth;
      const int64_t from_step = layout.padding.slope * taps.position_step * depth;
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t tap = 0; tap < taps.count; ++tap) {
          *opaque_pointer(to + tap * taps.to_step + k) = from[tap * from_step + k];
        }
      }
      return;
    }
  }
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      *opaque_pointer(to + tap * taps.to_step + k) = S{};
    }
  }
}

// In these, `x` is a copy, which the stores cannot change.

template <class T, class Weights, class S>
C10_NOINLINE void write_windows(const LineLayout& layout, const T* row, Weights weights, S* line) {
  const Axis x = layout.x;
  const int64_t depth = layout.depth;
  const Span whole = layout.whole;
  if (whole.begin < whole.end) {
    move_runs(row + x.pixel(whole.begin, 0) * depth, kOne, weights, line + x.offset(whole.begin, 0),
              {x.kernel * depth, whole.end - whole.begin, x.stride * depth, x.window_stride});
  }
  for (const Span border : {Span{0, whole.begin}, Span{whole.end, x.windows}}) {
    for (int64_t window = border.begin; window < border.end; ++window) {
      const Span taps = layout.taps_inside(window);
      S* to = line + x.offset(window, 0);
      write_padding(layout, row, to, {taps.begin, x.pixel(window, 0), 1, depth});
      if (taps.begin < taps.end) {
        move_runs(row + x.pixel(window, taps.begin) * depth, kOne, weights + taps.begin * depth,
                  to + taps.begin * depth, {(taps.end - taps.begin) * depth});
      }
      write_padding(layout, row, to + taps.end * depth, {x.kernel - taps.end, x.pixel(window, taps.end), 1, depth});
    }
  }
}

// Calls move(from, weight, to, windows) for each tap's windows that read the image, and writes the others.
template <class T, class Weights, class S, class Move>
C10_NOINLINE void write_taps(const LineLayout& layout, const T* row, Weights weights, S* line, Move move) {
  const Axis x = layout.x;
  const int64_t depth = layout.depth;
  for (int64_t tap = 0; tap < x.kernel; ++tap, line += x.tap_stride) {
    Span inside = {0, 0};
    with_weight(weights, tap * depth, [&](auto weight) C10_ALWAYS_INLINE_ATTRIBUTE {
      inside = layout.inside(tap);
      if (inside.begin < inside.end) {
        move(row + x.pixel(inside.begin, tap) * depth, weight, line + inside.begin * x.window_stride,
             inside.end - inside.begin);
      }
    });
    write_padding(layout, row, line, {inside.begin, x.pixel(0, tap), x.stride, x.window_stride});
    write_padding(layout, row, line + inside.end * x.window_stride,
                  {x.windows - inside.end, x.pixel(inside.end, tap), x.stride, x.window_stride});
  }
}

// Patches have many taps and few windows, so a look at the borders would outweigh a tap's run.
template <class T, class Step, class Weights, class S>
C10_NOINLINE void write_borderless_taps(const LineLayout& layout, const T* row, Step step, Weights weights, S* line) {
  const Axis x = layout.x;
  constexpr int kMost = most_in_piece<Step, Weights, S>();
  with_piece<kMost>(x.windows, [&](auto piece) C10_ALWAYS_INLINE_ATTRIBUTE {
    for (int64_t tap = 0; tap < x.kernel; ++tap, line += x.tap_stride) {
      const bool counts = with_weight(weights, tap, [&](auto weight) C10_ALWAYS_INLINE_ATTRIBUTE {
        move_run<piece, piece == kMost>(row + x.pixel(0, tap), step, weight, line, x.windows);
      });
      if (ROI_OPS_RARELY(!counts)) {
        std::fill_n(line, x.windows, S{});
      }
    }
  });
}

template <class S>
C10_NOINLINE void write_blank_line(const LineLayout& layout, S* line) {
  const Axis x = layout.x;
  const bool by_tap = x.window_stride == layout.depth;
  for (int64_t run = 0; run < (by_tap ? x.kernel : x.windows); ++run) {
    std::memset(static_cast<void*>(line + run * (by_tap ? x.tap_stride : x.window_stride)), 0,
                (by_tap ? x.windows : x.kernel) * layout.depth * sizeof(S));
  }
}

// `row` is null for a row of zeros.
template <class T, class Weights, class S>
ROI_OPS_INLINE void write_line(const LineLayout& layout, const T* row, Weights weights, S* line) {
  const int64_t depth = layout.depth;
  const int64_t stride = layout.x.stride;
  const int64_t window_stride = layout.x.window_stride;
  if (row == nullptr) {
    write_blank_line(layout, line);
  } else if (layout.by_window) {
    write_windows(layout, row, weights, line);
  } else if (window_stride == depth && stride == 1) {
    write_taps(layout, row, weights, line,
               [depth](const T* from, auto weight, S* to, int64_t windows)
                   C10_ALWAYS_INLINE_ATTRIBUTE { move_runs(from, kOne, weight, to, {windows * depth}); });
  } else if (window_stride == 1) {
    with_step(stride, [&](auto step) C10_ALWAYS_INLINE_ATTRIBUTE {
      if (layout.borderless) {
        return write_borderless_taps(layout, row, step, weights, line);
      }
      write_taps(layout, row, weights, line,
                 [step](const T* from, auto weight, S* to, int64_t windows)
                     C10_ALWAYS_INLINE_ATTRIBUTE { move_runs(from, step, weight, to, {windows}); });
    });
  } else {
    write_taps(layout, row, weights, line,
               [=](const T* from, auto weight, S* to, int64_t windows) C10_ALWAYS_INLINE_ATTRIBUTE {
                 move_runs(from, kOne, weight, to, {depth, windows, stride * depth, window_stride});
               });
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
