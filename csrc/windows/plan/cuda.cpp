#include "windows/plan/cuda.h"

#include <algorithm>

#include "windows/geometry/totals.h"
#include "windows/plan/long_sums.h"

namespace roi_ops::select {
namespace {

constexpr int kEnoughWindowBlocks = 2048;  // two full waves of an H100
constexpr int kMaxGroupPlanes = 16;        // beyond which a thread's index arithmetic no longer shows
constexpr int64_t kThreadsPerTap = 128;    // with fewer, threads that step through the taps leave the device idle
constexpr int64_t kMaxInt32Value = std::numeric_limits<int>::max() / 2;  // leaves room to add two

// From so many taps on each pixel, work for each pixel costs little beside that for each tap.
constexpr int64_t kHeavyOverlap = 16;
constexpr int64_t kMaxDividedPlanes = 4;  // with more, they share the division of each tap
// Up to so many bytes of terms on a pixel, weighted taps are best loaded one at a time.
constexpr int kSparseWeightedBytes = 8;
constexpr int kEdgeLanes = 8;
constexpr int64_t kPixelsPerEdgePixel = 20;  // with fewer, those lanes take longer than threads that sum every pixel

// Groups are whole multiples of `unit`, and as large as leaves enough blocks to fill the device.
PlaneGrid plane_grid(int64_t planes, int64_t pieces, int unit, int enough_blocks = kEnoughWindowBlocks) {
  const int64_t units = std::clamp<int64_t>(planes * grid_of(pieces) / enough_blocks / unit, 1, kMaxGroupPlanes / unit);
  return {grid_of(pieces), static_cast<int>(unit * units), grid_of(ceil_div(planes, unit * units) * pieces)};
}

// Also fills `narrow`, which is of use only for 32-bit indexing.
WindowIndexing choose_indexing(const Windows<int64_t>& call, Windows<int>& narrow) {
  bool fits = true;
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
            call.totals,
            call.divided};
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
  return !fits ? WindowIndexing::Int64 : two_axes ? WindowIndexing::Int32In2d : WindowIndexing::Int32In3d;
}

bool overlaps_heavily(const Windows<int64_t>& call) {
  return call.windows_plane >= kHeavyOverlap * call.image_plane;
}

EdgePlan plan_edges(const Windows<int64_t>& call) {
  const bool long_corners = call.padding_mode == PaddingMode::Replicate && has_long_sums(call, c10::kFloat);
  EdgePlan edges = {{}, long_corners ? kWarp : kEdgeLanes};
  const WindowPadding<int64_t> padding(call);
  int64_t elements = 0;
  for (int a = 0; a < kWindowAxes; ++a) {
    for (int end = 0; end < 2; ++end) {
      edges.pixels[a][end] = padding.axes[a].edge(call.axes[a], end == 1);
      edges.elements[a][end] = call.image_plane / call.axes[a].size * edges.pixels[a][end].count;
      elements += edges.elements[a][end];
    }
  }
  if (elements > 0 &&
      (long_corners || (overlaps_heavily(call) && elements * kPixelsPerEdgePixel <= call.image_plane))) {
    const unsigned pieces = grid_of(ceil_div<int64_t>(elements, kWindowThreads / edges.lanes));
    edges.grid = {pieces, 1, grid_of(call.planes * pieces)};
  }
  return edges;
}

constexpr const char* kInt64Reason = "offsets in a plane do not fit in 32 bits";

}  // namespace

bool cuda_divides_first(const Windows<int64_t>& call) {
  Windows<int> narrow;
  return overlaps_heavily(call) && call.planes <= kMaxDividedPlanes &&
         choose_indexing(call, narrow) == WindowIndexing::Int32In2d;
}

CudaUnfoldPlan cuda_unfold(const Windows<int64_t>& call, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  CudaUnfoldPlan plan = {};
  plan.indexing = choose_indexing(call, plan.narrow);
  int64_t windows = 1;
  int64_t taps = 1;
  for (const WindowAxis<int64_t>& axis : call.axes) {
    windows *= axis.windows;
    taps *= axis.kernel;
  }
  plan.group_windows = call.taps_outermost ? static_cast<int>(std::min<int64_t>(windows, kWindowThreads)) : 1;
  const int64_t elements = ceil_div<int64_t>(windows, plan.group_windows) * plan.group_windows * taps * call.depth;
  const int64_t pieces = ceil_div<int64_t>(elements, kWindowThreads * kUnfoldElements);
  plan.grid = plane_grid(call.planes, pieces, 1);
  // Finding weights and totals adds half to a thread's index arithmetic, so more planes should share it.
  if ((call.mean || call.weight != nullptr) && plan.grid.planes_per_group < kMaxGroupPlanes / 2) {
    plan.grid = plane_grid(call.planes, pieces, 1, kEnoughWindowBlocks / 2);
  }
  const bool by_taps = plan.indexing == WindowIndexing::Int32In2d && call.taps_outermost && call.depth == 1 &&
                       (call.planes == 1 || plan.grid.planes_per_group == 1) && windows >= kWindowThreads &&
                       call.planes * windows >= std::min(kThreadsPerTap * taps, kResidentThreads);
  if (by_taps) {
    plan.variant = UnfoldStores::Taps;
    plan.reason = "there are many windows, and too few planes to share their offsets";
    const unsigned pieces = grid_of(ceil_div<int64_t>(windows, kWindowThreads));
    plan.grid = {pieces, 1, grid_of(call.planes * pieces)};
    return plan;
  }
  // A vector of windows would scatter a warp's reads too widely, unless the windows are next to each other.
  const bool vectors = call.taps_outermost ? windows % kUnfoldVector == 0 && call.axes[2].stride == 1
                                           : call.windows_plane % kUnfoldVector == 0;
  if (plan.indexing == WindowIndexing::Int64) {
    plan.reason = kInt64Reason;
  } else if (plan.indexing == WindowIndexing::Int32In2d && !call.taps_outermost && call.depth == 1 &&
             call.axes[2].kernel % kUnfoldVector == 0) {
    plan.variant = UnfoldStores::Runs;
    plan.reason = "the rows of a window make whole vectors";
  } else if (vectors) {
    plan.variant = UnfoldStores::Vector;
    plan.reason = "the output makes whole vectors of neighbouring pixels";
  } else {
    plan.reason = "the output does not make whole vectors of neighbouring pixels";
  }
  return plan;
}

CudaFoldPlan cuda_fold(const Windows<int64_t>& call, c10::ScalarType dtype, const CudaFacts& device) {
  const bool repeats = call.padding_mode != PaddingMode::Zeros;
  if (const EdgePlan edges = repeats ? plan_edges(call) : EdgePlan{}; edges.grid.blocks > 0) {
    Windows<int64_t> inner = call;
    inner.padding_mode = PaddingMode::Zeros;
    CudaFoldPlan plan = cuda_fold(inner, dtype, device);
    plan.edges = edges;
    plan.reason = "many taps read the pixels that the padding repeats, so several lanes sum each";
    return plan;
  }
  CudaFoldPlan plan = {};
  plan.indexing = choose_indexing(call, plan.narrow);
  const bool sparse = call.windows_plane <=
                      call.image_plane * (call.weight != nullptr ? kSparseWeightedBytes / element_size(dtype) : 1);
  if (has_long_sums(call, dtype)) {
    plan = {WindowIndexing::Int64, FoldSums::Float64, kLongSumsReason};
  } else if (plan.indexing == WindowIndexing::Int64) {
    plan.reason = kInt64Reason;
  } else if (sparse) {
    plan.variant = FoldSums::Sparse;
    plan.reason = "a pixel has few terms";
  } else if (call.planes == 1 && plan.indexing == WindowIndexing::Int32In2d) {
    plan.variant = FoldSums::Single;
    plan.reason = "the windows of one plane overlap";
  } else {
    // On three axes, 32-bit indexing is the slower: 88 against 66 µs on an H200, for 2 × 2 × 2 windows of 33³ volumes.
    plan.indexing = plan.indexing == WindowIndexing::Int32In3d ? WindowIndexing::Int64 : plan.indexing;
    plan.reason = "the windows overlap";
  }
  plan.grid = plane_grid(call.planes, ceil_div<int64_t>(call.image_plane, kWindowThreads),
                         planes_at_once(plan.variant, repeats || call.weight != nullptr));
  return plan;
}

CudaNormalizePlan cuda_normalize(const Windows<int64_t>& call, c10::ScalarType /*dtype*/, const CudaFacts& /*device*/) {
  const Windows<int64_t> table = call.mean ? WindowTotals(call).table : call;
  CudaNormalizePlan plan = {};
  plan.indexing = choose_indexing(table, plan.narrow);
  plan.reason = call.mean ? "many taps read each pixel of a few planes, which are then divided" : "unfold divides";
  plan.grid = plane_grid(1, ceil_div<int64_t>(table.image_plane, kWindowThreads), 1);
  return plan;
}

}  // namespace roi_ops::select
