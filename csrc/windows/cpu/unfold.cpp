// Sliding windows on the CPU. They only move bits, so one kernel serves all dtypes of a size.
#include <numeric>

#include "windows/cpu/write_line.h"
#include "windows/geometry/types.h"
#include "windows/plan/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class Bits>
void copy_windows(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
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
  for_each_line<NoState>(call, [&](const Line& line, NoState&) C10_ALWAYS_INLINE_ATTRIBUTE {
    const Bits* row = row_at(line.plane, padding.axes[0].source(z, line.pz), padding.axes[1].source(y, line.py));
    copy_line(layout, row, static_cast<Bits*>(call.windows) + line.offset);
  });
}

template <class Bits>
void copy_by_table(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  const std::vector<uint32_t> sources = tabulate_sources(call, plan);
  for_each_row<std::vector<Bits>>(call.planes, 1, 1, call.windows_plane,
                                  [&](int64_t plane, int64_t, int64_t, std::vector<Bits>& buffer) {
                                    buffer.resize(call.image_plane + 1);
                                    std::copy_n(static_cast<const Bits*>(call.image) + plane * call.image_plane,
                                                call.image_plane, buffer.begin() + 1);
                                    const Bits* image = buffer.data();
                                    Bits* to = static_cast<Bits*>(call.windows) + plane * call.windows_plane;
#pragma GCC unroll 4
                                    for (const uint32_t source : sources) {
                                      *to++ = image[source];
                                    }
                                  });
}

}  // namespace

template <class Bits>
void copy_line(const LineLayout& layout, const Bits* row, Bits* line) {
  write_line(layout, row, Unweighted{}, line);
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
  with_bits_type(element_size(dtype), [&](auto bits) {
    using Bits = decltype(bits);
    plan.kernel == select::CpuWindowsKernel::Table ? copy_by_table<Bits>(call, plan) : copy_windows<Bits>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
