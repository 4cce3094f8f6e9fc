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

#include "common/window_types.h"
#include "cpu/common/copy.h"
#include "cpu/common/entry_points.h"
#include "cpu/threads.h"
#include "select/cpu_threads.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

using Axis = WindowAxis<int64_t>;

struct Span {
  int64_t begin;
  int64_t end;
};

// For the pixels of the last axis that lie in `columns`. They are numbered from 0, and the others count as padding.
class LineLayout {
 public:
  Axis x;
  int64_t depth;
  Span whole = {};  // the windows that lie wholly in the image
  bool by_window;
  bool borderless;  // a line is a plain transposition: it has no padding, and its windows lie together

  LineLayout(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, Span columns)
      : x(call.axes[2]), depth(call.depth), by_window(plan.by_window) {
    x.padding += columns.begin;
    x.size = columns.end - columns.begin;
    constexpr int64_t kMostTabulated = 4096;
    for (int64_t tap = 0; tap < std::min(x.kernel, kMostTabulated); ++tap) {
      inside_.push_back(inside(tap));
    }
    whole = {inside(0).begin, std::max(inside(0).begin, inside(x.kernel - 1).end)};
    borderless = whole.begin == 0 && whole.end == x.windows && x.window_stride == 1 && x.stride > 1;
  }

  // The windows for which a tap reads the image.
  ROI_OPS_INLINE Span inside(int64_t tap) const {
    return ROI_OPS_RARELY(static_cast<size_t>(tap) >= inside_.size())
               ? Span{x.first_window_from(0, tap), x.first_window_from(x.size, tap)}
               : inside_[tap];
  }

  // The taps that can read the image for any of these windows.
  ROI_OPS_INLINE Span taps_near(Span windows) const {
    if (!ROI_OPS_RARELY(x.kernel > x.size)) {
      return {0, x.kernel};
    }
    const auto first_from = [&](int64_t distance) {
      return std::min(ceil_div(std::max<int64_t>(distance, 0), x.dilation), x.kernel);
    };
    return {first_from(-x.pixel(windows.end - 1, 0)), first_from(x.size - x.pixel(windows.begin, 0))};
  }

 private:
  std::vector<Span> inside_;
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

// Calls body(plane, z, y) for each of planes by depth by height items, given the elements that one item writes.
template <class State, class Body>
void for_each_row(int64_t planes, int64_t depth, int64_t height, int64_t elements, const Body& body) {
  const int64_t grain = std::max<int64_t>(1, select::kGrain / elements);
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

template <class S, class Sum, class FromStep, class ToStep>
ROI_OPS_INLINE void add_run(const S* __restrict from, FromStep from_step, Sum* __restrict sums, ToStep to_step,
                            int64_t count) {
  int64_t k = 0;
  if constexpr (sizeof(S) == 2 && std::is_same_v<Sum, float>) {  // the compiler does not widen these by itself
    for (; from_step == 1 && to_step == 1 && k + kLanes<float> <= count; k += kLanes<float>) {
      store_lanes(sums + k, load_lanes(sums + k) + load_lanes(from + k));
    }
  }
  for (; k < count; ++k) {
    sums[k * to_step] = added(sums[k * to_step], from[k * from_step]);
  }
}

template <class S, class Sum>
ROI_OPS_INLINE void add_transposed_line(Axis x, const S* line, Sum* sums) {
  for (int64_t tap = 0; tap < x.kernel; ++tap) {
    const S* from = line + tap * x.tap_stride;
    Sum* to = sums + x.pixel(0, tap);
#pragma GCC unroll 4
    for (int64_t window = 0; window < x.windows; ++window, to += x.stride) {
      *to = added(*to, from[window]);
    }
  }
}

template <class S, class Sum>
void add_line(const LineLayout& layout, const S* line, Sum* sums) {
  constexpr std::integral_constant<int64_t, 1> kOne;
  const Axis& x = layout.x;
  const int64_t depth = layout.depth;
  if (layout.borderless) {
    return add_transposed_line(x, line, sums);
  }
  Span done = {x.windows, x.windows};
  if (layout.by_window) {
    done = layout.whole;
    for (int64_t window = done.begin; window < done.end; ++window) {
      add_run(line + x.offset(window, 0), kOne, sums + x.pixel(window, 0) * depth, kOne, x.kernel * depth);
    }
  }
  for (const Span rest : {Span{0, done.begin}, Span{done.end, x.windows}}) {
    const Span taps = rest.begin < rest.end ? layout.taps_near(rest) : Span{0, 0};
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const Span inside = layout.inside(tap);
      const int64_t begin = std::max(rest.begin, inside.begin);
      const int64_t count = std::min(rest.end, inside.end) - begin;
      if (count <= 0) {
        continue;
      }
      const S* from = line + x.offset(begin, tap);
      Sum* to = sums + x.pixel(begin, tap) * depth;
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

// Calls body(columns, counts) for runs of the last axis that are short enough for a thread to keep their sums. With
// `call.mean`, each element of a run has a count of the windows on its column.
template <class Sum, class Body>
void for_each_segment(const Windows<int64_t>& call, const Body& body) {
  constexpr int64_t kMostElements = 1 << 16;
  const Axis& x = call.axes[2];
  const int64_t width = kMostElements / call.depth;
  std::vector<Sum> counts;
  for (int64_t first = 0; first < x.size; first += width) {
    const Span columns = {first, std::min(first + width, x.size)};
    counts.clear();
    for (int64_t column = columns.begin; call.mean && column < columns.end; ++column) {
      counts.insert(counts.end(), call.depth, static_cast<Sum>(x.cover(column).count));
    }
    body(columns, counts);
  }
}

template <class S, class Sum>
ROI_OPS_INLINE void store_sums(const std::vector<Sum>& sums, S* pixels) {
  if constexpr (std::is_same_v<Sum, WindowSum<S>>) {
    copy_run(sums.data(), pixels, static_cast<int64_t>(sums.size()));
  } else {
    std::transform(sums.begin(), sums.end(), pixels, [](Sum sum) { return static_cast<S>(static_cast<float>(sum)); });
  }
}

// `lines` is the number of windows on the row along the other axes.
template <class Sum>
ROI_OPS_INLINE void divide_by_counts(std::vector<Sum>& sums, const std::vector<Sum>& counts, int64_t lines) {
  if constexpr (!std::is_integral_v<Sum>) {
    for (size_t k = 0; k < counts.size(); ++k) {
      sums[k] /= std::max<Sum>(static_cast<Sum>(lines) * counts[k], 1);
    }
  }
}

template <class S, class Sum>
void sum_windows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  using Sums = std::vector<Sum>;
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  for_each_segment<Sum>(call, [&](Span columns, const Sums& counts) {
    const LineLayout layout(call, plan, columns);
    const int64_t length = layout.x.size * call.depth;
    S* image = static_cast<S*>(call.image) + columns.begin * call.depth;
    // Rows that are a stride apart have the same taps, and so read lines that lie together.
    const int64_t phases = call.taps_outermost ? std::min(y.stride, y.size) : 1;
    const int64_t per_phase = ceil_div(y.size, phases);
    for_each_row<Sums>(call.planes, z.size, phases * per_phase, length,
                       [&](int64_t plane, int64_t pz, int64_t turn, Sums& sums) {
                         const int64_t py = phases == 1 ? turn : turn % per_phase * phases + turn / per_phase;
                         if (py >= y.size) {
                           return;
                         }
                         sums.assign(length, 0);
                         const Cover<int64_t> slabs = z.cover(pz);
                         const Cover<int64_t> rows = y.cover(py);
                         const S* first = static_cast<const S*>(call.windows) + plane * call.windows_plane +
                                          z.offset(slabs.window, slabs.tap) + y.offset(rows.window, rows.tap);
                         for (int64_t slab = 0; slab < slabs.count; ++slab) {
                           for (int64_t row = 0; row < rows.count; ++row) {
                             add_line(layout, first + slab * z.cover_step() + row * y.cover_step(), sums.data());
                           }
                         }
                         divide_by_counts(sums, counts, slabs.count * rows.count);
                         store_sums(sums, image + plane * call.image_plane + pz * z.pixel_stride + py * y.pixel_stride);
                       });
  });
}

template <class S, class T = Compute<S>>
void divide_pixels(const Windows<int64_t>& call, S* result) {
  using Values = std::vector<T>;
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  for_each_segment<T>(call, [&](Span columns, const Values& counts) {
    const auto length = static_cast<int64_t>(counts.size());
    for_each_row<Values>(call.planes, z.size, y.size, length, [&](int64_t plane, int64_t pz, int64_t py, Values& row) {
      const int64_t offset =
          plane * call.image_plane + pz * z.pixel_stride + py * y.pixel_stride + columns.begin * call.depth;
      row.resize(length);
      copy_run(static_cast<const S*>(call.image) + offset, row.data(), length);
      divide_by_counts(row, counts, z.cover(pz).count * y.cover(py).count);
      store_sums(row, result + offset);
    });
  });
}

// For each element of a plane of windows, the element of the image that it holds, counted from 1; 0 for padding.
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

template <class S>
void sum_by_table(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  using Sums = std::vector<WindowSum<S>>;
  const std::vector<uint32_t> sources = tabulate_sources(call, plan);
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

void unfold(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_bits_type(c10::elementSize(dtype), [&](auto bits) {
    using Bits = decltype(bits);
    plan.kernel == select::CpuWindowsKernel::Table ? copy_by_table<Bits>(call, plan) : copy_windows<Bits>(call, plan);
  });
}

void fold(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if constexpr (std::is_same_v<WindowSum<S>, float>) {
      if (plan.kernel == select::CpuWindowsKernel::Float64Lines) {
        return sum_windows<S, double>(call, plan);
      }
    }
    plan.kernel == select::CpuWindowsKernel::Table ? sum_by_table<S>(call, plan)
                                                   : sum_windows<S, WindowSum<S>>(call, plan);
  });
}

void normalize(const Windows<int64_t>& call, const select::CpuWindowsPlan& /*plan*/, c10::ScalarType dtype,
               void* result) {
  with_float_type(dtype, [&](auto stored) { divide_pixels(call, static_cast<decltype(stored)*>(result)); });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
