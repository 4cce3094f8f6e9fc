// The gradient of a fold with a weight or a mean, on the CPU.
#include "core/cpu/memory.h"
#include "windows/cpu/write_line.h"
#include "windows/geometry/types.h"
#include "windows/plan/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// A row of the image as Row, divided by its totals for a mean. It has a vector to spare at its end.
template <class Row, class S>
C10_NOINLINE const Row* converted_row(const Windows<int64_t>& call, const WindowTotals& totals, const Line& line,
                                      const S* pixels, Scratch& memory) {
  Row* values = memory.reserve<Row>(call.axes[1].pixel_stride + kLanes<Compute<S>>);
  call.mean ? divide_row<Compute<S>>(call, totals, line.pz, line.py, {0, call.axes[2].size}, pixels, values)
            : copy_run(pixels, values, call.axes[1].pixel_stride);
  return values;
}

// Calls write(layout, row, line, its elements), with such a row, or with null in the padding.
template <class S, class Row, class Write>
void for_each_divided_row(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, const Write& write) {
  const LineLayout layout(call, plan, {0, call.axes[2].size});
  const WindowTotals totals(call);
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  for_each_line<Scratch>(call, [&](const Line& line, Scratch& memory) C10_ALWAYS_INLINE_ATTRIBUTE {
    const Row* row = nullptr;
    if (z.holds(line.pz) && y.holds(line.py)) {
      const S* pixels = static_cast<const S*>(call.image) + line.plane * call.image_plane + line.pz * z.pixel_stride +
                        line.py * y.pixel_stride;
      row = std::is_same_v<S, Row> && !call.mean ? reinterpret_cast<const Row*>(pixels)
                                                 : converted_row<Row>(call, totals, line, pixels, memory);
    }
    write(layout, row, line, static_cast<S*>(call.windows) + line.offset);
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
  with_float_type(dtype, [&](auto stored) { weigh_lines<decltype(stored)>(call, plan); });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
