// The transpose of sliding windows on the CPU. It gathers: a task owns rows of the image, adds up their lines in a
// fixed order, and writes each row once.
#include "core/cpu/memory.h"
#include "windows/cpu/add_line.h"
#include "windows/engines.h"
#include "windows/geometry/padding.h"
#include "windows/geometry/types.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Each of these adds up the lines on a row, for some of its columns.

template <bool kWeighted>
class DirectLines {
 public:
  DirectLines(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, Span columns)
      : call_(call), layout_(call, plan, columns) {}

  template <class S, class Sum>
  ROI_OPS_INLINE void add(const S* plane, int64_t pz, int64_t py, Sum* sums) const {
    const Axis& z = call_.axes[0];
    const Axis& y = call_.axes[1];
    const Cover<int64_t> slabs = z.cover(pz);
    const Cover<int64_t> rows = y.cover(py);
    const S* first = plane + z.offset(slabs.window, slabs.tap) + y.offset(rows.window, rows.tap);
    for (int64_t slab = 0; slab < slabs.count; ++slab) {
      for (int64_t row = 0; row < rows.count; ++row) {
        const S* line = first + slab * z.cover_step() + row * y.cover_step();
        if constexpr (kWeighted) {
          add_line(layout_, line, sums,
                   line_weights<Compute<S>>(call_, slabs.tap + slab * z.tap_step, rows.tap + row * y.tap_step));
        } else {
          add_line(layout_, line, sums, Unweighted{});
        }
      }
    }
  }

 private:
  const Windows<int64_t>& call_;
  LineLayout layout_;
};

class PaddedLines {
 public:
  PaddedLines(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, Span columns)
      : call_(call), layout_(call, plan, columns), padding_(call) {
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const RunNumbers<int64_t> runs = padding_.axes[2].runs(call.axes[2], column);
      for (int64_t run = runs.begin; run < runs.end; ++run) {
        const TermRun<int64_t> terms = padding_.axes[2].run(call.axes[2], column, run);
        for (int64_t k = 0; terms.count > 0 && k < call.depth; ++k) {
          copies_.push_back({(column - columns.begin) * call.depth + k, {terms.first + k, terms.step, terms.count}});
        }
      }
    }
  }

  template <class S, class Sum>
  ROI_OPS_INLINE void add(const S* plane, int64_t pz, int64_t py, Sum* sums) const {
    along(0, pz, [&](int64_t slab) C10_ALWAYS_INLINE_ATTRIBUTE {
      along(1, py, [&](int64_t row) C10_ALWAYS_INLINE_ATTRIBUTE {
        const S* line = plane + slab + row;
        add_line(layout_, line, sums, Unweighted{});
        for (const auto& [element, terms] : copies_) {
          Sum sum = sums[element];
          for (int64_t k = 0; k < terms.count; ++k) {
            sum = roi_ops::added(sum, line[terms.at(k)]);
          }
          sums[element] = sum;
        }
      });
    });
  }

 private:
  // Taps in the padding of a line, with the element of the row that they go to.
  struct Copy {
    int64_t element;
    TermRun<int64_t> terms;
  };

  template <class Body>
  ROI_OPS_INLINE void along(int a, int64_t pixel, const Body& body) const {
    const Axis& axis = call_.axes[a];
    const AxisPadding<int64_t>& padding = padding_.axes[a];
    for_each_term(axis, padding, pixel, terms_of(axis, axis.cover(pixel)), padding.runs(axis, pixel), body);
  }

  const Windows<int64_t>& call_;
  LineLayout layout_;
  WindowPadding<int64_t> padding_;
  std::vector<Copy> copies_;
};

template <class S, class Sum, class Lines>
void sum_columns(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, Span columns) {
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const WindowTotals totals(call);
  const Lines lines(call, plan, columns);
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
    lines.add(static_cast<const S*>(call.windows) + plane * call.windows_plane, pz, py, sums);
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
template <class S, class Sum, class Lines>
void sum_lines(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  constexpr int64_t kMostElements = 1 << 16;  // of a row, whose sums a thread keeps
  const int64_t width = kMostElements / call.depth;
  const int64_t spans = ceil_div(call.axes[2].size, width);
  const int64_t rows = call.planes * call.axes[0].size * call.axes[1].size;
  parallel_for(spans, rows < spans ? 1 : spans, [&](int64_t begin, int64_t end) {
    for (int64_t span = begin; span < end; ++span) {
      sum_columns<S, Sum, Lines>(call, plan, {span * width, std::min((span + 1) * width, call.axes[2].size)});
    }
  });
}

template <class S, class Sum>
void sum_windows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  if constexpr (kIsFloat<S>) {
    if (call.weight != nullptr) {
      return sum_lines<S, Sum, DirectLines<true>>(call, plan);
    }
    if (call.padding_mode != PaddingMode::Zeros) {
      return sum_lines<S, Sum, PaddedLines>(call, plan);
    }
  }
  sum_lines<S, Sum, DirectLines<false>>(call, plan);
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
  plan.kernel == select::CpuWindowsKernel::Float64Lines ? sum_lines<T, double, DirectLines<false>>(table, plan)
                                                        : sum_lines<T, T, DirectLines<false>>(table, plan);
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
