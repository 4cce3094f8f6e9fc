#include "windows/plan/cpu.h"

#include "core/serial.h"
#include "windows/geometry/totals.h"
#include "windows/plan/long_sums.h"

namespace roi_ops::select {
namespace {

// Lines whose inner loops are shorter than these spend most of their time on borders.
constexpr int64_t kMinLineWindows = 16;
constexpr int64_t kMinWindowTaps = 8;
constexpr int64_t kMinTapWindows = 10;
constexpr int64_t kMinTablePlanes = 16;         // building the table costs as much as a plane or two
constexpr int64_t kMaxTableElements = 1 << 15;  // so that the table and a plane stay in cache
constexpr int64_t kMaxDividedPixels = 1 << 15;  // the same for a plane and its totals
constexpr int64_t kMaxShortRow = 1 << 17;

bool suits_table(const Windows<int64_t>& call) {
  const WindowAxis<int64_t>& x = call.axes[2];
  const bool short_loops =
      call.taps_outermost ? x.windows * call.depth < kMinLineWindows : x.kernel * call.depth < kMinWindowTaps;
  return short_loops && call.planes >= kMinTablePlanes &&
         std::max(call.image_plane, call.windows_plane) <= kMaxTableElements;
}

// A line reads a piece of each tap's plane, and in small planes those streams are too short for the prefetcher.
bool suits_taps(const Windows<int64_t>& call) {
  // Padding that repeats pixels is summed along with the plane.
  const bool little_padding =
      call.padding_mode == PaddingMode::Zeros || std::all_of(call.axes, call.axes + kWindowAxes, [](const auto& axis) {
        return axis.padding + axis.last_position() < 2 * axis.size;
      });
  return little_padding && call.taps_outermost && call.depth == 1 && call.axes[2].windows >= kMinTapWindows &&
         call.planes >= kMinTablePlanes && call.image_plane <= kMaxTableElements;
}

CpuWindowsPlan lines_or_table(const Windows<int64_t>& call, bool table) {
  const WindowAxis<int64_t>& x = call.axes[2];
  return {table ? CpuWindowsKernel::Table : CpuWindowsKernel::Lines,
          table ? "there are many small planes" : "a table of a plane would not pay",
          is_serial(call.planes * call.image_plane, call.planes * call.windows_plane),
          !call.taps_outermost && x.dilation == 1 && x.kernel * call.depth > 1};
}

CpuMeanDivides mean_divides(const Windows<int64_t>& call, bool by_window) {
  const WindowAxis<int64_t>& x = call.axes[2];
  const int64_t unlike_windows = 2 * ((x.kernel - 1) / x.stride) + 1;
  if (call.windows_plane > call.image_plane && call.image_plane <= kMaxDividedPixels) {
    return CpuMeanDivides::Planes;
  }
  const bool few_weights = by_window && x.kernel * call.depth >= kMinWindowTaps && unlike_windows <= x.size / x.kernel;
  return call.mean && few_weights ? CpuMeanDivides::Weights : CpuMeanDivides::Rows;
}

}  // namespace

int64_t cpu_weighting_values(const Windows<int64_t>& call, bool unfolds, bool widens) {
  const int64_t taps = call.axes[0].kernel * weight_stride(call, 0);
  const int64_t table = call.mean ? WindowTotals(call).table.image_plane + taps : 0;
  // Each line could have a thread of its own, which converts a row.
  const WindowAxis<int64_t>& x = call.axes[2];
  const int64_t row = x.size * call.depth;
  const int64_t lines = call.planes * (call.windows_plane / (x.windows * x.kernel * call.depth));
  const bool converts = unfolds && (call.mean || widens);
  return table + (converts && !call.mean ? taps : 0) + (converts && row > kMaxShortRow ? lines * row : 0);
}

CpuWindowsPlan cpu_unfold(const Windows<int64_t>& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  CpuWindowsPlan plan = lines_or_table(call, suits_table(call));
  plan.mean_divides = mean_divides(call, plan.by_window);
  return plan;
}

CpuWindowsPlan cpu_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts& /*cpu*/) {
  CpuWindowsPlan plan = lines_or_table(call, suits_table(call));
  // A vector that overlaps the one before would wait for its store.
  const WindowAxis<int64_t>& x = call.axes[2];
  plan.by_window = plan.by_window && std::min(x.kernel, x.stride) * call.depth >= kMinWindowTaps;
  if (suits_taps(call)) {
    plan.kernel = CpuWindowsKernel::Taps;
    plan.reason = "there are many small planes, with rows long enough to need no table";
  }
  if (has_long_sums(call, dtype)) {
    plan.kernel = CpuWindowsKernel::Float64Lines;
    plan.reason = kLongSumsReason;
  }
  return plan;
}

CpuWindowsPlan cpu_normalize(const Windows<int64_t>& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  return {CpuWindowsKernel::Lines, "there is one kernel", is_serial(call.planes * call.image_plane, 0)};
}

}  // namespace roi_ops::select
