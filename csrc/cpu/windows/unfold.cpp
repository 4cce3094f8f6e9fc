// Sliding windows on the CPU. They only move bits, so one kernel serves all dtypes of a size.
#include <cstring>
#include <numeric>

#include "common/window_types.h"
#include "cpu/common/entry_points.h"
#include "cpu/windows/lines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Calls `body` with `step`, as a constant if it is one for which vectors are cheap to gather.
template <class Body>
ROI_OPS_INLINE void with_step(int64_t step, const Body& body) {
  switch (step) {
    case 1:
      return body(std::integral_constant<int64_t, 1>{});
    case 2:
      return body(std::integral_constant<int64_t, 2>{});
    case 4:
      return body(std::integral_constant<int64_t, 4>{});
    default:
      return body(step);
  }
}

// Two moves of Bytes cover any run of up to twice that, at less than the cost of a call.
template <size_t Bytes = 32, class Bits>
ROI_OPS_INLINE void copy_runs(const Bits* from, int64_t from_step, Bits* to, int64_t to_step, int64_t runs,
                              int64_t length) {
  if constexpr (Bytes > sizeof(Bits)) {
    if (length * sizeof(Bits) < Bytes) {
      return copy_runs<Bytes / 2>(from, from_step, to, to_step, runs, length);
    }
  }
  constexpr auto kMove = static_cast<int64_t>(Bytes / sizeof(Bits));
  for (int64_t run = 0; run < runs; ++run, from += from_step, to += to_step) {
    std::memcpy(to, from, Bytes);
    for (int64_t k = kMove; Bytes == 32 && k + kMove < length; k += kMove) {
      std::memcpy(to + k, from + k, Bytes);
    }
    std::memcpy(to + length - kMove, from + length - kMove, Bytes);
  }
}

// Copies one tap of the given windows, or zeros where it has no pixel. `row` is null for a row of padding.
template <class Bits>
ROI_OPS_INLINE void copy_tap(const LineLayout& layout, const Bits* row, Bits* line, int64_t tap, Span windows) {
  const Axis& x = layout.x;
  const Span inside = layout.inside(tap);
  const int64_t begin = row == nullptr ? windows.end : std::clamp(inside.begin, windows.begin, windows.end);
  const int64_t end = std::clamp(inside.end, begin, windows.end);
  for (const Span blank : {Span{windows.begin, begin}, Span{end, windows.end}}) {
    for (int64_t k = 0; k < layout.depth; ++k) {
      for (int64_t window = blank.begin; window < blank.end; ++window) {
        line[x.offset(window, tap) + k] = 0;
      }
    }
  }
  if (begin == end) {
    return;
  }
  const Bits* __restrict from = row + x.pixel(begin, tap) * layout.depth;
  Bits* __restrict to = line + x.offset(begin, tap);
  if (x.window_stride != layout.depth || (layout.depth > 1 && x.stride > 1)) {
    copy_runs(from, x.stride * layout.depth, to, x.window_stride, end - begin, layout.depth);
  } else if (x.stride == 1) {
    copy_runs(from, 0, to, 0, 1, (end - begin) * layout.depth);
  } else {
    with_step(x.stride, [&](auto step) C10_ALWAYS_INLINE_ATTRIBUTE {
      for (int64_t k = 0; k < end - begin; ++k) {
        to[k] = from[k * step];
      }
    });
  }
}

// Patches have many taps and few windows, so the setup of copy_tap would outweigh its run. `x` is a copy, which the
// stores cannot change.
template <class Bits>
ROI_OPS_INLINE void transpose_line(Axis x, const Bits* row, Bits* line) {
  constexpr int kTogether = sizeof(Bits) < 4 ? 8 : 4;  // in one store
  with_step(x.stride, [&](auto step) C10_ALWAYS_INLINE_ATTRIBUTE {
    for (int64_t tap = 0; tap < x.kernel; ++tap) {
      const Bits* __restrict from = row + x.pixel(0, tap);
      Bits* __restrict to = line + tap * x.tap_stride;
      int64_t window = 0;
      for (; window + kTogether <= x.windows; window += kTogether) {
        Bits values[kTogether];
        for (int k = 0; k < kTogether; ++k) {
          values[k] = from[(window + k) * step];
        }
        std::memcpy(to + window, values, sizeof(values));
      }
      for (; window < x.windows; ++window) {
        to[window] = from[window * step];
      }
    }
  });
}

// Inlined into the loops over rows, it runs out of registers.
template <class Bits>
C10_NOINLINE void copy_line(const LineLayout& layout, const Bits* row, Bits* line) {
  const Axis& x = layout.x;
  if (layout.borderless && row != nullptr) {
    return transpose_line(x, row, line);
  }
  Span done = {x.windows, x.windows};
  if (layout.by_window && row != nullptr && layout.whole.begin < layout.whole.end) {
    done = layout.whole;
    copy_runs(row + x.pixel(done.begin, 0) * layout.depth, x.stride * layout.depth, line + x.offset(done.begin, 0),
              x.window_stride, done.end - done.begin, x.kernel * layout.depth);
  }
  for (const Span rest : {Span{0, done.begin}, Span{done.end, x.windows}}) {
    for (int64_t tap = 0; rest.begin < rest.end && tap < x.kernel; ++tap) {
      copy_tap(layout, row, line, tap, rest);
    }
  }
}

template <class Bits>
void copy_windows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  struct NoState {};
  const LineLayout layout(call, plan, {0, call.axes[2].size});
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const auto copy = [&](int64_t plane, int64_t wz, int64_t wy, int64_t tz, int64_t ty) C10_ALWAYS_INLINE_ATTRIBUTE {
    const Bits* image = static_cast<const Bits*>(call.image) + plane * call.image_plane;
    Bits* windows = static_cast<Bits*>(call.windows) + plane * call.windows_plane;
    const int64_t pz = z.pixel(wz, tz);
    const int64_t py = y.pixel(wy, ty);
    const Bits* row = z.holds(pz) && y.holds(py) ? image + pz * z.pixel_stride + py * y.pixel_stride : nullptr;
    copy_line(layout, row, windows + z.offset(wz, tz) + y.offset(wy, ty));
  };
  // Lines go in the order of the result, so that each of its cache lines is filled while it is in cache.
  const int64_t elements = call.windows_plane / (z.windows * y.windows);
  if (call.taps_outermost && z.kernel * z.windows == 1) {
    for_each_row<NoState>(call.planes, y.kernel, y.windows, elements / y.kernel,
                          [&](int64_t plane, int64_t ty, int64_t wy, NoState&) { copy(plane, 0, wy, 0, ty); });
    return;
  }
  for_each_row<NoState>(call.planes, z.windows, y.windows, elements,
                        [&](int64_t plane, int64_t wz, int64_t wy, NoState&) {
                          for (int64_t tz = 0; tz < z.kernel; ++tz) {
                            for (int64_t ty = 0; ty < y.kernel; ++ty) {
                              copy(plane, wz, wy, tz, ty);
                            }
                          }
                        });
}

template <class Bits>
void copy_by_table(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  const std::vector<uint32_t> sources = tabulate_sources(call, plan);
  for_each_row<std::vector<Bits>>(
      call.planes, 1, 1, call.windows_plane, [&](int64_t plane, int64_t, int64_t, std::vector<Bits>& buffer) {
        buffer.resize(call.image_plane + 1);
        std::copy_n(static_cast<const Bits*>(call.image) + plane * call.image_plane, call.image_plane,
                    buffer.begin() + 1);
        std::transform(sources.begin(), sources.end(), static_cast<Bits*>(call.windows) + plane * call.windows_plane,
                       [image = buffer.data()](uint32_t source) { return image[source]; });
      });
}

}  // namespace

std::vector<uint32_t> tabulate_sources(Windows<int64_t> call, const select::CpuWindowsPlan& plan) {
  std::vector<uint32_t> numbers(call.image_plane);
  std::vector<uint32_t> sources(call.windows_plane);
  std::iota(numbers.begin(), numbers.end(), 1);
  call.planes = 1;
  call.image = numbers.data();
  call.windows = sources.data();
  copy_windows<uint32_t>(call, plan);
  return sources;
}

void unfold(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_bits_type(c10::elementSize(dtype), [&](auto bits) {
    using Bits = decltype(bits);
    plan.kernel == select::CpuWindowsKernel::Table ? copy_by_table<Bits>(call, plan) : copy_windows<Bits>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
