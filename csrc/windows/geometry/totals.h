// The total weight of the taps on each pixel, by which a mean divides.
//
// Away from the ends of an axis the totals repeat with the stride. So they are tabulated for a shorter image, from
// whose middle most windows are left out.
#pragma once

#include "windows/geometry/windows.h"

namespace roi_ops {

// Totals that lie together in the table. There are none past the last window.
struct TotalsRun {
  int64_t offset;
  int64_t pixels;
};

template <class Index>
struct TotalsAxis {
  Index neighbours;  // the windows to either side that overlap one
  Index skipped;     // windows
  // These three are the table's.
  Index padding;
  Index pixel_stride;
  Index weight_stride;

  // Of the total on the pixel that a tap reads.
  ROI_OPS_INLINE Index offset(const WindowAxis<Index>& axis, Index window, Index tap) const {
    const Index kept = window - clamped<Index>(window - neighbours, 0, skipped);
    return (kept * axis.stride + tap * axis.dilation - padding) * pixel_stride;
  }
};

// Between the weights of neighbouring taps.
ROI_OPS_INLINE int64_t weight_stride(const Windows<int64_t>& call, int axis) {
  int64_t stride = call.depth;
  for (int a = kWindowAxes - 1; a > axis; --a) {
    stride *= call.axes[a].kernel;
  }
  return stride;
}

struct WindowTotals {
  Windows<int64_t> table;  // the fold that fills it: of one plane, in which every window is the weight
  TotalsAxis<int64_t> axes[kWindowAxes];

  ROI_OPS_INLINE explicit WindowTotals(const Windows<int64_t>& call, bool shortens = true) : table(call) {
    constexpr int64_t kLongRun = 128;  // pixels of a row, which the CPU divides with vectors
    table.image_plane = call.depth;
    for (int a = kWindowAxes - 1; a >= 0; --a) {
      WindowAxis<int64_t>& axis = table.axes[a];
      const int64_t span = (axis.kernel - 1) * axis.dilation + 1;
      const int64_t neighbours = (span - 1) / axis.stride;
      const int64_t spare = a == kWindowAxes - 1 ? kLongRun / axis.stride : 0;
      const int64_t kept = lesser(axis.windows, 2 * neighbours + 1 + spare);
      const int64_t size = (kept - 1) * axis.stride + greater(span, axis.stride);
      if (shortens && size < axis.size) {
        axis.size = size;
        axis.windows = kept;
        axis.padding = 0;
      }
      axis.pixel_stride = table.image_plane;
      axis.window_stride = 0;
      axis.tap_stride = weight_stride(call, a);
      table.image_plane *= axis.size;
      axes[a] = {neighbours, call.axes[a].windows - axis.windows, axis.padding, axis.pixel_stride, axis.tap_stride};
    }
    table.windows_plane = table.axes[0].kernel * table.axes[0].tap_stride;
    table.planes = 1;
    table.taps_outermost = false;
    table.mean = false;
    table.windows = const_cast<void*>(call.weight);
    table.weight = nullptr;
  }

  // From `pixel` on, along axis `a` of the call.
  ROI_OPS_INLINE TotalsRun run(const Windows<int64_t>& call, int a, int64_t pixel) const {
    const WindowAxis<int64_t>& kept = table.axes[a];
    const int64_t skipped = axes[a].skipped;
    const int64_t padded = pixel + call.axes[a].padding;
    const int64_t window = skipped == 0 || kept.stride == 1 ? padded : padded / kept.stride;
    const int64_t shift = clamped<int64_t>(window - axes[a].neighbours, 0, skipped);
    const int64_t first = padded - shift * kept.stride - kept.padding;
    return {first * kept.pixel_stride, (shift == skipped ? kept.size : kept.windows * kept.stride) - first};
  }
};

}  // namespace roi_ops
