#include "windows/plan/plan.h"

namespace roi_ops::select {
namespace {

// Going line by line, the inner loop runs over a row of windows or over the taps of a row. If it is shorter than these,
// most of the time goes to its two ends.
constexpr int64_t kMinLineWindows = 16;
constexpr int64_t kMinWindowTaps = 8;
constexpr int64_t kMinTapWindows = 10;          // the same for going tap by tap
constexpr int64_t kMinTablePlanes = 16;         // since building the table costs as much as a plane or two
constexpr int64_t kMaxTableElements = 1 << 15;  // so that the table and a plane stay in cache

Variant<CpuWindowsKernel> by_table(const Windows<int64_t>& call) {
  const WindowAxis<int64_t>& x = call.axes[2];
  const bool short_loops =
      call.taps_outermost ? x.windows * call.depth < kMinLineWindows : x.kernel * call.depth < kMinWindowTaps;
  const int64_t elements = std::max(call.image_plane, call.windows_plane);
  return {CpuWindowsKernel::Table, "table", elements <= kMaxCount,
          short_loops && call.planes >= kMinTablePlanes && elements <= kMaxTableElements,
          "there are many small planes"};
}

// Going line by line reads a short piece from the plane of each tap, and in small planes those pieces are too short for
// the prefetcher. Going tap by tap reads memory in order.
Variant<CpuWindowsKernel> by_taps(const Windows<int64_t>& call) {
  return {
      CpuWindowsKernel::Taps, "taps", call.weight == nullptr && call.taps_outermost && call.depth == 1,
      call.axes[2].windows >= kMinTapWindows && call.planes >= kMinTablePlanes && call.image_plane <= kMaxTableElements,
      "there are many small planes, with rows long enough to need no table"};
}

constexpr Variant<CpuWindowsKernel> kByLines = {CpuWindowsKernel::Lines, "lines", true, true,
                                                "a table of a plane would not pay"};

CpuWindowsPlan plan_with(CpuWindowsKernel kernel, const Windows<int64_t>& call) {
  const WindowAxis<int64_t>& x = call.axes[2];
  return {kernel, is_serial(call.planes * call.image_plane, call.planes * call.windows_plane),
          !call.taps_outermost && x.dilation == 1 && x.kernel * call.depth > 1};
}

}  // namespace

CpuWindowsPlan cpu_unfold(const Windows<int64_t>& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  const bool weighs = call.mean || call.weight != nullptr;  // which only the lines can do
  return plan_with(weighs ? choices.pick({kByLines}) : choices.pick({by_table(call), kByLines}), call);
}

CpuWindowsPlan cpu_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CpuFacts&, Choices& choices) {
  const CpuWindowsKernel kernel =
      has_long_sums(call, dtype) ? choices.pick<CpuWindowsKernel>(
                                       {{CpuWindowsKernel::Float64Lines, "float64_lines", true, true, kLongSumsReason}})
                                 : choices.pick({by_taps(call), by_table(call), kByLines});
  CpuWindowsPlan plan = plan_with(kernel, call);
  // Where windows overlap closely, each vector of sums would wait for the store of the one before.
  const WindowAxis<int64_t>& x = call.axes[2];
  plan.by_window = plan.by_window && std::min(x.kernel, x.stride) * call.depth >= kMinWindowTaps;
  return plan;
}

PlainPlan cpu_normalize(const Windows<int64_t>& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  choices.record("lines");
  return {is_serial(call.planes * call.image_plane, 0)};
}

}  // namespace roi_ops::select
