// Adding a line of windows to the sums of a row of the image.
#pragma once

#include "windows/cpu/weights.h"
#include "windows/geometry/types.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

template <class Sum, class S, class Weights>
ROI_OPS_INLINE Sum added(Sum sum, S value, Weights weights, int64_t k) {
  if constexpr (std::is_same_v<Weights, Unweighted>) {
    return roi_ops::added(sum, value);
  } else {
    return sum + weighted(weights, k, static_cast<Compute<S>>(value));
  }
}

template <class S, class Sum, class FromStep, class ToStep, class Weights>
ROI_OPS_INLINE void add_run(const S* __restrict from, FromStep from_step, Sum* __restrict sums, ToStep to_step,
                            int64_t count, Weights weights) {
  int64_t k = 0;
  if constexpr (sizeof(S) == 2 && std::is_same_v<Sum, float>) {  // the compiler does not widen these by itself
    for (; from_step == 1 && to_step == 1 && k + kLanes<float> <= count; k += kLanes<float>) {
      store_lanes(sums + k, load_lanes(sums + k) + weighted(weights, k, load_lanes(from + k)));
    }
  }
  for (; k < count; ++k) {
    sums[k * to_step] = added(sums[k * to_step], from[k * from_step], weights, k);
  }
}

constexpr uintptr_t kLineBytes = 64;

ROI_OPS_INLINE void prefetch_at(const void* base, uintptr_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the tensor
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// Each tap is a stream of its own, and a large window has more than the processor follows by itself.
template <class S>
ROI_OPS_INLINE void prefetch_ahead(const S* run, int64_t count) {
  constexpr uintptr_t kBytesAhead = 1024;
  const uintptr_t bytes = std::min<uintptr_t>(count * sizeof(S), kBytesAhead);
  const uintptr_t end = reinterpret_cast<uintptr_t>(run + count) + kBytesAhead;
  for (uintptr_t address = end - bytes; address < end; address += kLineBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the tensor
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
  }
}

// Windows that lie over a cache line apart hide their stream from the processor. Asking for the next row of them gains
// up to 1.9×.
template <class S>
ROI_OPS_INLINE void prefetch_next_windows(const Axis& x, const S* line, Span windows) {
  const uintptr_t step = x.window_stride * sizeof(S);
  for (int64_t window = windows.begin; step > kLineBytes && window < windows.end; ++window) {
    prefetch_at(line, (x.windows + window) * step);
  }
}

template <class S, class Sum, class Weights>
ROI_OPS_INLINE void add_transposed_line(Axis x, const S* line, Sum* sums, Weights weights) {
  for (int64_t tap = 0; tap < x.kernel; ++tap) {
    with_weight(weights, tap, [&](auto weight) C10_ALWAYS_INLINE_ATTRIBUTE {
      const S* from = line + tap * x.tap_stride;
      Sum* to = sums + x.pixel(0, tap);
#pragma GCC unroll 4
      for (int64_t window = 0; window < x.windows; ++window, to += x.stride) {
        *to = added(*to, from[window], weight, 0);
      }
    });
  }
}

template <class S, class Sum, class Weights>
ROI_OPS_INLINE void add_windows(const LineLayout& layout, const S* line, Sum* sums, Weights weights) {
  const Axis& x = layout.x;
  const int64_t depth = layout.depth;
  const Span whole = layout.whole;
  const int64_t length = x.kernel * depth;
  constexpr int64_t kLongRunBytes = 128;  // the next lines of a shorter window lie too near to need it
  const bool prefetches = length * sizeof(S) >= kLongRunBytes;
  if constexpr (std::is_pointer_v<Weights>) {
    if (prefetches) {
      prefetch_ahead(weights, length);
    }
  }
  const int64_t window_stride = x.window_stride;
  const int64_t step = x.stride * depth;
  int64_t pixel = x.pixel(whole.begin, 0) * depth;
  for (int64_t window = whole.begin; window < whole.end; ++window, pixel += step) {
    if (prefetches) {
      prefetch_ahead(line + window * window_stride, length);
    }
    add_run(line + window * window_stride, kOne, sums + pixel, kOne, length, weights);
  }
  if (whole.end - whole.begin == x.windows) {
    return;
  }
  for (const Span border :
       {Span{layout.inside(x.kernel - 1).begin, whole.begin}, Span{whole.end, layout.inside(0).end}}) {
    for (int64_t window = border.begin; window < border.end; ++window) {
      const Span taps = layout.taps_inside(window);
      const S* from = line + x.offset(window, taps.begin);
      const int64_t count = (taps.end - taps.begin) * depth;
      prefetch_ahead(from, count);
      add_run(from, kOne, sums + x.pixel(window, taps.begin) * depth, kOne, count, weights + taps.begin * depth);
    }
  }
}

template <class S, class Sum, class Weights>
C10_NOINLINE void add_line(const LineLayout& layout, const S* line, Sum* sums, Weights weights) {
  const Axis& x = layout.x;
  const int64_t depth = layout.depth;
  if (layout.borderless) {
    return add_transposed_line(x, line, sums, weights);
  }
  if (layout.by_window) {
    return add_windows(layout, line, sums, weights);
  }
  prefetch_next_windows(x, line, layout.whole);
  const Span taps = layout.taps_near({0, x.windows});
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    const Span inside = layout.inside(tap);
    const int64_t count = inside.end - inside.begin;
    if (count <= 0) {
      continue;
    }
    const S* from = line + x.offset(inside.begin, tap);
    Sum* to = sums + x.pixel(inside.begin, tap) * depth;
    with_weight(weights, tap * depth, [&](auto weight) C10_ALWAYS_INLINE_ATTRIBUTE {
      if (x.stride == 1 && x.window_stride == depth) {
        prefetch_ahead(from, count * depth);
        add_run(from, kOne, to, kOne, count * depth, weight);
      } else if (x.stride == 1 && depth == 1) {
        add_run(from, x.window_stride, to, kOne, count, weight);
      } else {
        for (int64_t k = 0; k < depth; ++k) {
          add_run(from + k, x.window_stride, to + k, x.stride * depth, count, weight);
        }
      }
    });
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
