// The transpose of sliding windows on the CPU. It gathers: a task owns rows of the image, adds up their lines in a
// fixed order, and writes each row once.
#include "core/cpu/memory.h"
#include "windows/cpu/add_line.h"
#include "windows/geometry/types.h"
#include "windows/plan/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Adds up the lines on a row of the image.
template <bool Weighted, class S, class Sum>
ROI_OPS_INLINE void add_lines(const Windows<int64_t>& call, const LineLayout& layout, const S* plane, int64_t pz,
                              int64_t py, Sum* sums) {
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const Cover<int64_t> slabs = z.cover(pz);
  const Cover<int64_t> rows = y.cover(py);
  const S* first = plane + z.offset(slabs.window, slabs.tap) + y.offset(rows.window, rows.tap);
  for (int64_t slab = 0; slab < slabs.count; ++slab) {
    for (int64_t row = 0; row < rows.count; ++row) {
      const S* line = first + slab * z.cover_step() + row * y.cover_step();
      if constexpr (Weighted) {
        add_line(layout, line, sums,
                 line_weights<Compute<S>>(call, slabs.tap + slab * z.tap_step, rows.tap + row * y.tap_step));
      } else {
        add_line(layout, line, sums, Unweighted{});
      }
    }
  }
}

template <class S, class Sum, bool Weighted>
void sum_columns(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, Span columns) {
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const WindowTotals totals(call);
  const LineLayout layout(call, plan, columns);
  const int64_t length = (columns.end - columns.begin) * call.depth;
  S* image = static_cast<S*>(call.image) + columns.begin * call.depth;
  // Rows that are a stride apart have the same taps, and so read lines that lie together.
  const int64_t phases = call.taps_outermost ? std::min(y.stride, y.size) : 1;
  const int64_t per_phase = ceil_div(y.size, phases);
  const auto sum_row = [&](int64_t plane, int64_t pz, int64_t turn, Scratch& scratch) {
    const int64_t py = phases == 1 ? turn : turn % per_phase * phases + turn / per_phase;
    if (py >= y.size) {
      return;
    }
    Sum* sums = scratch.reserve<Sum>(length);
    std::fill_n(sums, length, 0);
    add_lines<Weighted>(call, layout, static_cast<const S*>(call.windows) + plane * call.windows_plane, pz, py, sums);
    S* row = image + plane * call.image_plane + pz * z.pixel_stride + py * y.pixel_stride;
    if constexpr (kIsFloat<S>) {
      if (call.mean) {
        return divide_row<Compute<S>>(call, totals, pz, py, columns, sums, row);
      }
    }
    copy_run(sums, row, length);
  };
  for_each_row<Scratch>(call.planes, z.size, phases * per_phase, length, sum_row);
}

// Threads share the rows, or the columns of a few long ones.
template <class S, class Sum, bool Weighted>
void sum_lines(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  constexpr int64_t kMostElements = 1 << 16;  // of a row, whose sums a thread keeps
  const int64_t width = kMostElements / call.depth;
  const int64_t spans = ceil_div(call.axes[2].size, width);
  const int64_t rows = call.planes * call.axes[0].size * call.axes[1].size;
  parallel_each(spans, rows < spans ? 1 : spans, [&](int64_t span) {
    sum_columns<S, Sum, Weighted>(call, plan, {span * width, std::min((span + 1) * width, call.axes[2].size)});
  });
}

template <class S, class Sum>
void sum_windows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  call.weight != nullptr ? sum_lines<S, Sum, kIsFloat<S>>(call, plan) : sum_lines<S, Sum, false>(call, plan);
}

template <class T>
void sum_weights(Windows<int64_t> table, T* totals) {
  select::Choices unlogged;
  const select::CpuWindowsPlan plan = select::cpu_fold(table, c10::CppTypeToScalarType<T>::value, {}, unlogged);
  std::vector<T> ones;
  if (table.windows == nullptr) {
    ones.assign(table.axes[1].tap_stride, 1);  // a line's
    table.windows = ones.data();
    table.axes[0].tap_stride = table.axes[1].tap_stride = 0;
  }
  table.image = totals;
  plan.kernel == select::CpuWindowsKernel::Float64Lines ? sum_lines<T, double, false>(table, plan)
                                                        : sum_lines<T, T, false>(table, plan);
}

template <class S>
void fold_as(Windows<int64_t> call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  const bool by_plane = plan.kernel == select::CpuWindowsKernel::Table || plan.kernel == select::CpuWindowsKernel::Taps;
  Scratch memory;
  if (call.mean) {
    const Windows<int64_t> table = WindowTotals(call, /*shortens=*/!by_plane).table;
    auto* totals = memory.reserve<Compute<S>>(table.image_plane);
    sum_weights(table, totals);
    call.totals = totals;
  }
  if constexpr (std::is_same_v<WindowSum<S>, float>) {
    if (plan.kernel == select::CpuWindowsKernel::Float64Lines) {
      return sum_windows<S, double>(call, plan);
    }
  }
  by_plane ? fold_planes(call, plan, dtype) : sum_windows<S, WindowSum<S>>(call, plan);
}

}  // namespace

void fold(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) { fold_as<decltype(stored)>(call, plan, dtype); });
}

void normalize(const Windows<int64_t>& call, const select::PlainPlan&, c10::ScalarType dtype, void* result) {
  with_float_type(dtype, [&](auto stored) { sum_weights(call, static_cast<Compute<decltype(stored)>*>(result)); });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
