// Sliding windows and their transpose on the CPU.
//
// Both work a line at a time: one row of the image against the windows and taps of the last axis. Borders are settled
// once for each tap, so the inner loops are plain runs that the compiler turns into vectors. The transpose gathers:
// a task owns rows of the image, adds up their lines in a fixed order, and writes each row once.
// Many small planes, whose lines are mostly border, go through one table of each tap's pixel instead.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "core/window_types.h"
#include "cpu/engines/copy.h"
#include "cpu/engines/table.h"
#include "cpu/threads.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

using Axis = WindowAxis<int64_t>;

struct Span {
  int64_t begin;
  int64_t end;
};

struct LinePlan {
  explicit LinePlan(const Windows<int64_t>& call) : x(call.axes[2]), depth(call.depth), inside(x.kernel) {
    for (int64_t tap = 0; tap < x.kernel; ++tap) {
      inside[tap] = {x.first_window_from(0, tap), x.first_window_from(x.size, tap)};
    }
    whole = {inside.front().begin, std::max(inside.front().begin, inside.back().end)};
    by_window = !call.taps_outermost && x.dilation == 1 && x.kernel * depth > 1;
  }

  Axis x;
  int64_t depth;
  std::vector<Span> inside;  // for each tap, the windows for which it reads the image
  Span whole = {};           // the windows that lie wholly in the image
  bool by_window = false;    // whether a window's taps lie together on both sides
};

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
ROI_OPS_INLINE void copy_tap(const LinePlan& plan, const Bits* row, Bits* line, int64_t tap, Span windows) {
  const Axis& x = plan.x;
  const int64_t begin = row == nullptr ? windows.end : std::clamp(plan.inside[tap].begin, windows.begin, windows.end);
  const int64_t end = std::clamp(plan.inside[tap].end, begin, windows.end);
  for (const Span blank : {Span{windows.begin, begin}, Span{end, windows.end}}) {
    for (int64_t k = 0; k < plan.depth; ++k) {
      for (int64_t window = blank.begin; window < blank.end; ++window) {
        line[x.offset(window, tap) + k] = 0;
      }
    }
  }
  if (begin == end) {
    return;
  }
  const Bits* __restrict from = row + x.pixel(begin, tap) * plan.depth;
  Bits* __restrict to = line + x.offset(begin, tap);
  if (x.window_stride != plan.depth || (plan.depth > 1 && x.stride > 1)) {
    copy_runs(from, x.stride * plan.depth, to, x.window_stride, end - begin, plan.depth);
  } else if (x.stride == 1) {
    copy_runs(from, 0, to, 0, 1, (end - begin) * plan.depth);
  } else {
    with_step(x.stride, [&](auto step) C10_ALWAYS_INLINE_ATTRIBUTE {
      for (int64_t k = 0; k < end - begin; ++k) {
        to[k] = from[k * step];
      }
    });
  }
}

// Inlined into the loops over rows, it runs out of registers.
template <class Bits>
C10_NOINLINE void copy_line(const LinePlan& plan, const Bits* row, Bits* line) {
  const Axis& x = plan.x;
  Span done = {x.windows, x.windows};
  if (plan.by_window && row != nullptr && plan.whole.begin < plan.whole.end) {
    done = plan.whole;
    copy_runs(row + x.pixel(done.begin, 0) * plan.depth, x.stride * plan.depth, line + x.offset(done.begin, 0),
              x.window_stride, done.end - done.begin, x.kernel * plan.depth);
  }
  for (const Span rest : {Span{0, done.begin}, Span{done.end, x.windows}}) {
    for (int64_t tap = 0; rest.begin < rest.end && tap < x.kernel; ++tap) {
      copy_tap(plan, row, line, tap, rest);
    }
  }
}

// Calls body(plane, z, y) for each of planes by depth by height items, given the elements that one item writes.
template <class State, class Body>
void for_each_row(int64_t planes, int64_t depth, int64_t height, int64_t elements, const Body& body) {
  const int64_t grain = std::max<int64_t>(1, 32768 / elements);
  parallel_for(planes * depth * height, grain, [&](int64_t begin, int64_t end) {
    State state;
    int64_t y = begin % height;
    int64_t z = begin / height % depth;
    int64_t plane = begin / height / depth;
    for (int64_t item = begin; item < end; ++item) {
      body(plane, z, y, state);
      if (++y == height) {
        y = 0;
        z = z + 1 == depth ? 0 : z + 1;
        plane += z == 0 ? 1 : 0;
      }
    }
  });
}

template <class Bits>
void copy_windows(const Windows<int64_t>& call) {
  struct NoState {};
  const LinePlan plan(call);
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const int64_t elements = call.windows_plane / (z.windows * y.windows);
  for_each_row<NoState>(
      call.planes, z.windows, y.windows, elements, [&](int64_t plane, int64_t wz, int64_t wy, NoState&) {
        const Bits* image = static_cast<const Bits*>(call.image) + plane * call.image_plane;
        Bits* windows = static_cast<Bits*>(call.windows) + plane * call.windows_plane;
        for (int64_t tz = 0; tz < z.kernel; ++tz) {
          for (int64_t ty = 0; ty < y.kernel; ++ty) {
            const int64_t pz = z.pixel(wz, tz);
            const int64_t py = y.pixel(wy, ty);
            const Bits* row = z.holds(pz) && y.holds(py) ? image + pz * z.pixel_stride + py * y.pixel_stride : nullptr;
            copy_line(plan, row, windows + z.offset(wz, tz) + y.offset(wy, ty));
          }
        }
      });
}

template <class S, class FromStep, class ToStep>
ROI_OPS_INLINE void add_run(const S* __restrict from, FromStep from_step, WindowSum<S>* __restrict sums, ToStep to_step,
                            int64_t count) {
  int64_t k = 0;
  if constexpr (sizeof(S) == 2 && !std::is_integral_v<S>) {  // the compiler does not widen these by itself
    for (; from_step == 1 && to_step == 1 && k + kLanes<float> <= count; k += kLanes<float>) {
      store_lanes(sums + k, load_lanes(sums + k) + load_lanes(from + k));
    }
  }
  for (; k < count; ++k) {
    sums[k * to_step] = added(sums[k * to_step], from[k * from_step]);
  }
}

template <class S>
void add_line(const LinePlan& plan, const S* line, WindowSum<S>* sums) {
  constexpr std::integral_constant<int64_t, 1> kOne;
  const Axis& x = plan.x;
  const int64_t depth = plan.depth;
  Span done = {x.windows, x.windows};
  // Vectors over overlapping windows would each wait for the store before them.
  if (plan.by_window && x.kernel * depth >= 8 && x.stride * depth >= 8) {
    done = plan.whole;
    for (int64_t window = done.begin; window < done.end; ++window) {
      add_run(line + x.offset(window, 0), kOne, sums + x.pixel(window, 0) * depth, kOne, x.kernel * depth);
    }
  }
  for (const Span rest : {Span{0, done.begin}, Span{done.end, x.windows}}) {
    for (int64_t tap = 0; rest.begin < rest.end && tap < x.kernel; ++tap) {
      const int64_t begin = std::max(rest.begin, plan.inside[tap].begin);
      const int64_t count = std::min(rest.end, plan.inside[tap].end) - begin;
      if (count <= 0) {
        continue;
      }
      const S* from = line + x.offset(begin, tap);
      WindowSum<S>* to = sums + x.pixel(begin, tap) * depth;
      if (x.stride == 1 && x.window_stride == depth) {
        add_run(from, kOne, to, kOne, count * depth);
      } else if (x.stride == 1 && depth == 1) {
        add_run(from, x.window_stride, to, kOne, count);
      } else {
        for (int64_t k = 0; k < depth; ++k) {
          add_run(from + k, x.window_stride, to + k, x.stride * depth, count);
        }
      }
    }
  }
}

template <class S>
void sum_windows(const Windows<int64_t>& call) {
  using Sums = std::vector<WindowSum<S>>;
  const LinePlan plan(call);
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const int64_t length = plan.x.size * call.depth;
  Sums column_counts(call.mean ? length : 0);
  for (size_t k = 0; k < column_counts.size(); ++k) {
    const int64_t column = static_cast<int64_t>(k) / call.depth;
    column_counts[k] = static_cast<WindowSum<S>>(plan.x.cover(column).count);
  }
  for_each_row<Sums>(call.planes, z.size, y.size, length, [&](int64_t plane, int64_t pz, int64_t py, Sums& sums) {
    sums.assign(length, 0);
    const Cover<int64_t> slabs = z.cover(pz);
    const Cover<int64_t> rows = y.cover(py);
    const S* first = static_cast<const S*>(call.windows) + plane * call.windows_plane +
                     z.offset(slabs.window, slabs.tap) + y.offset(rows.window, rows.tap);
    for (int64_t slab = 0; slab < slabs.count; ++slab) {
      for (int64_t row = 0; row < rows.count; ++row) {
        add_line(plan, first + slab * z.cover_step() + row * y.cover_step(), sums.data());
      }
    }
    if constexpr (!std::is_integral_v<S>) {
      const auto lines = static_cast<WindowSum<S>>(slabs.count * rows.count);
      for (size_t k = 0; k < column_counts.size(); ++k) {
        sums[k] /= std::max<WindowSum<S>>(lines * column_counts[k], 1);
      }
    }
    copy_run(sums.data(),
             static_cast<S*>(call.image) + plane * call.image_plane + pz * z.pixel_stride + py * y.pixel_stride,
             length);
  });
}

bool has_small_planes(const Windows<int64_t>& call) {
  const Axis& x = call.axes[2];
  const bool short_runs = call.taps_outermost ? x.windows * call.depth < 16 : x.kernel * call.depth < 8;
  return short_runs && call.planes >= 16 && std::max(call.image_plane, call.windows_plane) <= 1 << 15;
}

// For each element of a plane of windows, the element of the image that it holds, counted from 1; 0 for padding.
std::vector<uint32_t> tabulate_sources(Windows<int64_t> call) {
  std::vector<uint32_t> numbers(call.image_plane);
  std::vector<uint32_t> sources(call.windows_plane);
  std::iota(numbers.begin(), numbers.end(), 1);
  call.planes = 1;
  call.image = numbers.data();
  call.windows = sources.data();
  copy_windows<uint32_t>(call);
  return sources;
}

template <class Bits>
void copy_by_table(const Windows<int64_t>& call) {
  const std::vector<uint32_t> sources = tabulate_sources(call);
  for_each_row<std::vector<Bits>>(
      call.planes, 1, 1, call.windows_plane, [&](int64_t plane, int64_t, int64_t, std::vector<Bits>& buffer) {
        buffer.resize(call.image_plane + 1);
        std::copy_n(static_cast<const Bits*>(call.image) + plane * call.image_plane, call.image_plane,
                    buffer.begin() + 1);
        std::transform(sources.begin(), sources.end(), static_cast<Bits*>(call.windows) + plane * call.windows_plane,
                       [image = buffer.data()](uint32_t source) { return image[source]; });
      });
}

template <class S>
void sum_by_table(const Windows<int64_t>& call) {
  using Sums = std::vector<WindowSum<S>>;
  const std::vector<uint32_t> sources = tabulate_sources(call);
  for_each_row<Sums>(call.planes, 1, 1, call.image_plane, [&](int64_t plane, int64_t, int64_t, Sums& buffer) {
    buffer.assign(call.image_plane + 1, 0);
    WindowSum<S>* sums = buffer.data();
    const S* value = static_cast<const S*>(call.windows) + plane * call.windows_plane;
#pragma GCC unroll 4
    for (const uint32_t source : sources) {
      sums[source] = added(sums[source], *value++);
    }
    copy_run(sums + 1, static_cast<S*>(call.image) + plane * call.image_plane, call.image_plane);
  });
}

}  // namespace

void windows_forward(const Windows<int64_t>& call, c10::ScalarType dtype) {
  with_bits_type(c10::elementSize(dtype), [&](auto bits) {
    using Bits = decltype(bits);
    has_small_planes(call) ? copy_by_table<Bits>(call) : copy_windows<Bits>(call);
  });
}

void windows_transpose(const Windows<int64_t>& call, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    has_small_planes(call) && !call.mean ? sum_by_table<S>(call) : sum_windows<S>(call);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
