#include <algorithm>

#include "windows/plan/plan.h"

namespace roi_ops::select {
namespace {

constexpr int kEnoughWindowBlocks = 16;  // for each multiprocessor: twice what it holds
constexpr int kMaxGroupPlanes = 16;      // shared among more, a thread's index arithmetic saves nothing further
// A thread that steps through all taps of a window runs long. That needs this many threads for each tap, or a full
// device.
constexpr int64_t kThreadsPerTap = 128;
constexpr int64_t kMaxInt32Value = std::numeric_limits<int>::max() / 2;  // leaves room to add two

// Groups of planes are whole multiples of `unit`, and as large as still leaves `enough_blocks`.
PlaneGrid plane_grid(int64_t planes, int64_t pieces, int unit, int enough_blocks) {
  const int64_t units = std::clamp<int64_t>(planes * grid_of(pieces) / enough_blocks / unit, 1, kMaxGroupPlanes / unit);
  return {grid_of(pieces), static_cast<int>(unit * units), grid_of(ceil_div(planes, unit * units) * pieces)};
}

// Also fills `narrow`, which is of use only for 32-bit indexing.
WindowIndexing choose_indexing(const Windows<int64_t>& call, bool has_int32, Windows<int>& narrow, Choices& choices) {
  bool fits = has_int32;
  const auto to_int = [&fits](int64_t value) {
    fits = fits && std::abs(value) < kMaxInt32Value;
    return static_cast<int>(value);
  };
  narrow = {{},
            to_int(call.depth),
            to_int(call.image_plane),
            to_int(call.windows_plane),
            call.planes,
            call.taps_outermost,
            call.mean,
            call.image,
            call.windows,
            call.padding_mode,
            call.weight,
            call.totals};
  for (int a = 0; a < kWindowAxes; ++a) {
    const WindowAxis<int64_t>& axis = call.axes[a];
    narrow.axes[a] = {to_int(axis.size),          to_int(axis.kernel),    to_int(axis.stride),
                      to_int(axis.dilation),      to_int(axis.padding),   to_int(axis.windows),
                      to_int(axis.window_step),   to_int(axis.tap_step),  to_int(axis.pixel_stride),
                      to_int(axis.window_stride), to_int(axis.tap_stride)};
    to_int(axis.pixel(axis.windows, axis.kernel) + axis.padding);
    to_int(axis.cover_step());
  }
  const WindowAxis<int64_t>& outermost = call.axes[0];
  const bool two_axes = outermost.size * outermost.kernel * outermost.windows <= 1 && outermost.padding <= 0;
  return choices.pick<WindowIndexing>({
      {WindowIndexing::Int32In2d, "int32_2d", fits && two_axes},
      {WindowIndexing::Int32In3d, "int32_3d", fits},
      {WindowIndexing::Int64, "int64", true},
  });
}

}  // namespace

CudaWindowsPlan cuda_unfold(const Windows<int64_t>& call, c10::ScalarType, const CudaFacts& device, Choices& choices) {
  CudaWindowsPlan plan = {};
  plan.indexing = choose_indexing(call, /*has_int32=*/true, plan.narrow, choices);
  int64_t windows = 1;
  int64_t taps = 1;
  for (const WindowAxis<int64_t>& axis : call.axes) {
    windows *= axis.windows;
    taps *= axis.kernel;
  }
  plan.group_windows = call.taps_outermost ? static_cast<int>(std::min<int64_t>(windows, kWindowThreads)) : 1;
  const int64_t elements = ceil_div<int64_t>(windows, plan.group_windows) * plan.group_windows * taps * call.depth;
  const int64_t pieces = ceil_div<int64_t>(elements, kWindowThreads * kUnfoldElements);
  plan.grid = plane_grid(call.planes, pieces, 1, device.to_fill(kEnoughWindowBlocks));
  // Finding weights and totals adds half to a thread's index arithmetic, so more planes should share it.
  if ((call.mean || call.weight != nullptr) && plan.grid.planes_per_group < kMaxGroupPlanes / 2) {
    plan.grid = plane_grid(call.planes, pieces, 1, device.to_fill(kEnoughWindowBlocks / 2));
  }
  const bool has_taps = plan.indexing == WindowIndexing::Int32In2d && call.depth == 1 && call.taps_outermost;
  const bool few_planes = (call.planes == 1 || plan.grid.planes_per_group == 1) && windows >= kWindowThreads &&
                          call.planes * windows >= std::min(kThreadsPerTap * taps, device.resident_threads());
  plan.by_taps = choices.pick<bool>({
      {true, "taps", has_taps, few_planes, "there are many windows, and too few planes to share their offsets"},
      {false, "planes", true, true, "planes can share their offsets"},
  });
  if (plan.by_taps) {
    const unsigned of_plane = grid_of(ceil_div<int64_t>(windows, kWindowThreads));
    plan.grid = {of_plane, 1, grid_of(call.planes * of_plane)};
  }
  return plan;
}

CudaWindowsPlan cuda_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device,
                          Choices& choices) {
  CudaWindowsPlan plan = {};
  plan.in_float64 = has_long_sums(call, dtype);
  plan.indexing = choose_indexing(call, /*has_int32=*/!plan.in_float64, plan.narrow, choices);
  plan.in_float64 ? choices.record("float64", kLongSumsReason) : choices.record("planes");
  plan.grid = plane_grid(call.planes, ceil_div<int64_t>(call.image_plane, kWindowThreads),
                         planes_at_once(plan.in_float64, call.weight != nullptr), device.to_fill(kEnoughWindowBlocks));
  return plan;
}

CudaWindowsPlan cuda_normalize(const Windows<int64_t>& table, c10::ScalarType, const CudaFacts&, Choices& choices) {
  CudaWindowsPlan plan = {};
  plan.indexing = choose_indexing(table, /*has_int32=*/true, plan.narrow, choices);
  plan.grid = plane_grid(1, ceil_div<int64_t>(table.image_plane, kWindowThreads), 1, 1);
  return plan;
}

}  // namespace roi_ops::select
