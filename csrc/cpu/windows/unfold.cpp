// Sliding windows on the CPU. They only move bits, so one kernel serves all dtypes of a size.
#include <cstring>
#include <numeric>

#include "common/window_types.h"
#include "cpu/common/entry_points.h"
#include "cpu/windows/lines.h"
#include "geometry/windows/padding.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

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
  const Span inside = layout.blank_outside(row != nullptr, line, tap, windows);
  const int64_t begin = inside.begin;
  const int64_t end = inside.end;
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

// Writes over the zeros that copy_line left for the padding of a row.
template <class Bits>
ROI_OPS_INLINE void copy_padding(const LineLayout& layout, const AxisPadding<int64_t>& padding,
                                 const std::vector<TapRun<int64_t>>& overhangs, const Bits* row, Bits* line) {
  const Axis& x = layout.x;
  for (const TapRun<int64_t>& taps : overhangs) {
    for (int64_t tap = taps.tap; tap < taps.tap + taps.count; ++tap) {
      const Bits* from = row + padding.source(x, x.pixel(taps.window, tap)) * layout.depth;
      Bits* to = line + x.offset(taps.window, tap);
      *to = *from;
      if (layout.depth > 1) {
        std::copy_n(from, layout.depth, to);
      }
    }
  }
}

template <class Bits>
void copy_windows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  struct NoState {};
  const LineLayout layout(call, plan, {0, call.axes[2].size});
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const auto row_at = [&](int64_t plane, int64_t pz, int64_t py) C10_ALWAYS_INLINE_ATTRIBUTE {
    return static_cast<const Bits*>(call.image) + plane * call.image_plane + pz * z.pixel_stride + py * y.pixel_stride;
  };
  if (call.padding_mode == PaddingMode::Zeros) {
    return for_each_line<NoState>(call, [&](const Line& line, NoState&) C10_ALWAYS_INLINE_ATTRIBUTE {
      const Bits* row = z.holds(line.pz) && y.holds(line.py) ? row_at(line.plane, line.pz, line.py) : nullptr;
      copy_line(layout, row, static_cast<Bits*>(call.windows) + line.offset);
    });
  }
  const WindowPadding<int64_t> padding(call);
  const AxisPadding<int64_t>& columns = padding.axes[2];
  std::vector<TapRun<int64_t>> overhangs(columns.windows_before + columns.windows_after);
  for (size_t k = 0; k < overhangs.size(); ++k) {
    overhangs[k] = columns.overhang(layout.x, static_cast<int64_t>(k));
  }
  for_each_line<NoState>(call, [&](const Line& line, NoState&) C10_ALWAYS_INLINE_ATTRIBUTE {
    const Bits* row = row_at(line.plane, padding.axes[0].source(z, line.pz), padding.axes[1].source(y, line.py));
    copy_line(layout, row, static_cast<Bits*>(call.windows) + line.offset);
    copy_padding(layout, columns, overhangs, row, static_cast<Bits*>(call.windows) + line.offset);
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

template void copy_line(const LineLayout&, const uint16_t*, uint16_t*);
template void copy_line(const LineLayout&, const uint32_t*, uint32_t*);
template void copy_line(const LineLayout&, const uint64_t*, uint64_t*);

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
  if (call.mean || call.weight != nullptr) {
    return unfold_weighted(call, plan, dtype);
  }
  with_bits_type(c10::elementSize(dtype), [&](auto bits) {
    using Bits = decltype(bits);
    plan.kernel == select::CpuWindowsKernel::Table ? copy_by_table<Bits>(call, plan) : copy_windows<Bits>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
