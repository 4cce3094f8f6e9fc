// The gradient of a fold with a weight or a mean, on the CPU.
#include <utility>

#include "core/cpu/entry_points.h"
#include "core/cpu/memory.h"
#include "windows/cpu/write_line.h"
#include "windows/geometry/types.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// The rows of the image as Row, divided by their totals for a mean. Those in a buffer have a vector to spare.
template <class S, class Row>
class DividedRows {
 public:
  using T = Compute<S>;

  // What a thread divided last.
  struct Buffer {
    Scratch memory;
    const Row* values = nullptr;
    int64_t plane = -1;
  };

  DividedRows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan)
      : call_(call), totals_(call), by_plane_(plan.mean_divides == select::CpuMeanDivides::Planes) {
    if (by_plane_ && call.mean) {
      plane_totals_.resize(call.image_plane);
      for (int64_t pz = 0; pz < call.axes[0].size; ++pz) {
        for (int64_t py = 0; py < call.axes[1].size; ++py) {
          T* row = plane_totals_.data() + offset(pz, py);
          for_each_totals_run<T>(
              call, totals_, pz, py, {0, call.axes[2].size},
              [row](int64_t first, const T* own, int64_t count) { std::copy_n(own, count, row + first); });
        }
      }
    }
  }

  // Null in the padding.
  ROI_OPS_INLINE const Row* of(const Line& line, Buffer& buffer) const {
    if (!call_.axes[0].holds(line.pz) || !call_.axes[1].holds(line.py)) {
      return nullptr;
    }
    const S* plane = static_cast<const S*>(call_.image) + line.plane * call_.image_plane;
    const int64_t row = offset(line.pz, line.py);
    if (std::is_same_v<S, Row> && !call_.mean) {
      return reinterpret_cast<const Row*>(plane + row);
    }
    if (!by_plane_) {
      return divide_line(line, plane + row, buffer.memory);
    }
    if (std::exchange(buffer.plane, line.plane) != line.plane) {
      buffer.values = divide_plane(plane, buffer.memory);
    }
    return buffer.values + row;
  }

 private:
  int64_t offset(int64_t pz, int64_t py) const {
    return pz * call_.axes[0].pixel_stride + py * call_.axes[1].pixel_stride;
  }

  C10_NOINLINE const Row* divide_line(const Line& line, const S* pixels, Scratch& memory) const {
    Row* values = memory.reserve<Row>(call_.axes[1].pixel_stride + kLanes<T>);
    call_.mean ? divide_row<T>(call_, totals_, line.pz, line.py, {0, call_.axes[2].size}, pixels, values)
               : copy_run(pixels, values, call_.axes[1].pixel_stride);
    return values;
  }

  C10_NOINLINE const Row* divide_plane(const S* pixels, Scratch& memory) const {
    Row* values = memory.reserve<Row>(call_.image_plane + kLanes<T>);
    call_.mean ? divide_run(pixels, plane_totals_.data(), values, call_.image_plane)
               : copy_run(pixels, values, call_.image_plane);
    return values;
  }

  const Windows<int64_t>& call_;
  WindowTotals totals_;
  bool by_plane_;
  std::vector<T> plane_totals_;
};

// Calls write(layout, row, line, its elements).
template <class S, class Row, class Write>
void for_each_divided_row(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, const Write& write) {
  using Buffer = typename DividedRows<S, Row>::Buffer;
  const LineLayout layout(call, plan, {0, call.axes[2].size});
  const DividedRows<S, Row> rows(call, plan);
  for_each_line<Buffer>(call, [&](const Line& line, Buffer& buffer) C10_ALWAYS_INLINE_ATTRIBUTE {
    write(layout, rows.of(line, buffer), line, static_cast<S*>(call.windows) + line.offset);
  });
}

template <class S, class T = Compute<S>>
void weigh_lines(Windows<int64_t> call, const select::CpuWindowsPlan& plan) {
  if (call.weight == nullptr) {
    using Bits = std::conditional_t<sizeof(S) == 2, uint16_t, std::make_unsigned_t<LaneInt<T>>>;
    return for_each_divided_row<S, S>(call, plan, [](const LineLayout& layout, const S* row, const Line&, S* to) {
      copy_line(layout, reinterpret_cast<const Bits*>(row), reinterpret_cast<Bits*>(to));
    });
  }
  std::vector<T> weights;
  if constexpr (!std::is_same_v<S, T>) {  // see move_runs
    const int64_t count = call.axes[0].kernel * weight_stride(call, 0);
    weights.resize(count + kLanes<T>);
    std::copy_n(static_cast<const T*>(call.weight), count, weights.data());
    call.weight = weights.data();
  }
  for_each_divided_row<S, T>(call, plan, [&](const LineLayout& layout, const T* row, const Line& line, S* to) {
    write_line(layout, row, line_weights<T>(call, line.tz, line.ty), to);
  });
}

// A mean that divides the weights in place of the image. All but the outer windows of a line have the same totals.
template <class S, class T = Compute<S>>
void weigh_by_shares(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  const LineLayout layout(call, plan, {0, call.axes[2].size});
  const WindowTotals totals(call);
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const int64_t neighbours = totals.axes[2].neighbours;
  const Span middle = {std::max(neighbours, layout.whole.begin),
                       std::min(layout.x.windows - neighbours, layout.whole.end)};
  const std::vector<T> ones(call.weight == nullptr ? layout.x.kernel * call.depth : 0, 1);
  for_each_line<Scratch>(call, [&](const Line& line, Scratch& scratch) {
    S* elements = static_cast<S*>(call.windows) + line.offset;
    if (!z.holds(line.pz) || !y.holds(line.py)) {
      return write_blank_line(layout, elements);
    }
    const Axis x = layout.x;
    const int64_t depth = layout.depth;
    const S* row = static_cast<const S*>(call.image) + line.plane * call.image_plane + line.pz * z.pixel_stride +
                   line.py * y.pixel_stride;
    const T* row_totals =
        static_cast<const T*>(call.totals) + totals.run(call, 0, line.pz).offset + totals.run(call, 1, line.py).offset;
    const T* weights = ones.empty() ? line_weights<T>(call, line.tz, line.ty) : ones.data();
    T* shares = scratch.reserve<T>(x.kernel * depth);
    for (int64_t window = 0, end = 0; window < x.windows; window = end) {
      end = window >= middle.begin && window < middle.end ? middle.end : window + 1;
      const Span taps = layout.taps_inside(window);
      const int64_t first = taps.begin * depth;
      const int64_t count = taps.end * depth - first;
      S* to = elements + x.offset(window, 0);
      std::fill(to, to + first, S(0));
      std::fill(to + first + count, to + x.kernel * depth, S(0));
      if (count == 0) {
        continue;
      }
      divide_run(weights + first, row_totals + totals.axes[2].offset(x, window, taps.begin), shares, count);
      for (; window < end; ++window, to += x.window_stride) {
        map_run<T>(row + x.pixel(window, taps.begin) * depth, to + first, count,
                   [shares](int64_t k, auto value) C10_ALWAYS_INLINE_ATTRIBUTE { return weighted(shares, k, value); });
      }
    }
  });
}

template <class S, class T = Compute<S>>
void weigh_by_table(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  std::vector<uint32_t> sources = tabulate_sources(call, plan);
  const std::vector<T> weights = tabulate_weights<T>(call, plan);
  drop_unweighted(weights, sources);
  for_each_row<std::vector<T>>(
      call.planes, 1, 1, call.windows_plane, [&](int64_t plane, int64_t, int64_t, std::vector<T>& buffer) {
        buffer.resize(call.image_plane + 1);
        copy_run(static_cast<const S*>(call.image) + plane * call.image_plane, buffer.data() + 1, call.image_plane);
        const T* __restrict image = buffer.data();
        const T* __restrict weight = weights.data();
        const uint32_t* __restrict source = sources.data();
        S* __restrict to = static_cast<S*>(call.windows) + plane * call.windows_plane;
        const int64_t count = call.windows_plane;
        int64_t k = 0;
        for (; k + kLanes<T> <= count; k += kLanes<T>) {
          T values[kLanes<T>];
          for (int j = 0; j < kLanes<T>; ++j) {
            values[j] = image[source[k + j]];
          }
          store_lanes(to + k, load_lanes(values) * load_lanes(weight + k));
        }
        for (; k < count; ++k) {
          to[k] = image[source[k]] * weight[k];
        }
      });
}

}  // namespace

template <class T>
std::vector<T> tabulate_weights(Windows<int64_t> call, const select::CpuWindowsPlan& plan) {
  std::vector<T> ones(call.image_plane, 1);
  std::vector<T> weights(call.windows_plane);
  call.planes = 1;
  call.image = ones.data();
  call.windows = weights.data();
  weigh_lines<T>(call, plan);
  return weights;
}

template std::vector<float> tabulate_weights(Windows<int64_t>, const select::CpuWindowsPlan&);
template std::vector<double> tabulate_weights(Windows<int64_t>, const select::CpuWindowsPlan&);

void unfold_weighted(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if (plan.kernel == select::CpuWindowsKernel::Table) {
      return weigh_by_table<S>(call, plan);
    }
    plan.mean_divides == select::CpuMeanDivides::Weights ? weigh_by_shares<S>(call, plan) : weigh_lines<S>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
