// The transpose of sliding windows on the CPU. It gathers: a task owns rows of the image, adds up their lines in a
// fixed order, and writes each row once.
#include "common/window_types.h"
#include "cpu/common/copy.h"
#include "cpu/common/entry_points.h"
#include "cpu/windows/lines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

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
                         const int64_t offset = plane * call.image_plane + pz * z.pixel_stride + py * y.pixel_stride;
                         copy_run(sums.data(), image + offset, length);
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
      copy_run(row.data(), result + offset, length);
    });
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
