// Sliding windows as plain data: which pixel a tap of a window reads, and which taps read a pixel.
#pragma once

#include "core/portable.h"

namespace roi_ops {

constexpr int kWindowAxes = 3;

enum class PaddingMode : int8_t { Zeros, Reflect, Replicate, Circular };

// Windows that read a pixel: `count` of them, the first through `tap`. See WindowAxis::cover_step for the next.
template <class Index>
struct Cover {
  Index window;
  Index tap;
  Index count;
};

template <class Index>
struct WindowAxis {
  Index size = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index padding = 0;  // before the first pixel
  Index windows = 1;
  // From one window that reads a pixel to the next: so many windows back, and so many taps on.
  Index window_step = 1;
  Index tap_step = 1;
  // In elements of the image and of the tensor of windows.
  Index pixel_stride = 0;
  Index window_stride = 0;
  Index tap_stride = 0;

  ROI_OPS_INLINE Index pixel(Index window, Index tap) const { return window * stride + tap * dilation - padding; }
  ROI_OPS_INLINE bool holds(Index position) const { return position >= 0 && position < size; }
  ROI_OPS_INLINE Index last_position() const { return pixel(windows - 1, kernel - 1); }
  ROI_OPS_INLINE Index offset(Index window, Index tap) const { return window * window_stride + tap * tap_stride; }
  ROI_OPS_INLINE Index cover_step() const { return offset(-window_step, tap_step); }

  // The first window whose `tap` reads at `position` or beyond.
  ROI_OPS_INLINE Index first_window_from(Index position, Index tap) const {
    return lesser(ceil_div(greater<Index>(position - pixel(0, tap), 0), stride), windows);
  }

  ROI_OPS_INLINE Cover<Index> cover(Index position) const {
    const Index padded = position + padding;
    Index window = lesser(stride == 1 ? padded : padded / stride, windows - 1);
    Index reach = padded - window * stride;
    // The search for a tap on the pixel goes back through the windows or on through the taps, whichever repeats sooner.
    if (dilation > stride) {
      const Index first = ceil_div(reach, dilation);
      const Index end = lesser(lesser(first + tap_step, kernel), padded / dilation + 1);
      for (reach = first; reach < end && (padded - reach * dilation) % stride != 0;) {
        ++reach;
      }
      window = (padded - reach * dilation) / stride;
      reach = reach < end ? reach : kernel;
    } else if (dilation > 1) {
      for (Index tries = 1; reach % dilation != 0 && tries < window_step && window > 0; ++tries) {
        --window;
        reach += stride;
      }
      reach = reach % dilation == 0 ? reach / dilation : kernel;
    }
    if (reach >= kernel) {
      return {0, 0, 0};
    }
    const Index by_taps = tap_step == 1 ? kernel - reach : ceil_div(kernel - reach, tap_step);
    return {window, reach, lesser(by_taps, (window_step == 1 ? window : window / window_step) + 1)};
  }
};

// One call. The image and the windows are dense, and made of `planes` independent planes.
template <class Index>
struct Windows {
  WindowAxis<Index> axes[kWindowAxes];  // unused ones come first
  Index depth;                          // elements that lie together in a pixel and move as one
  Index image_plane;                    // elements
  Index windows_plane;
  int64_t planes;
  bool taps_outermost;  // the layout of unfold
  bool mean;
  void* image;
  void* windows;
  PaddingMode padding_mode;  // Zeros for fold, and where there is a mean or a weight
  // These two are in the type of sums, and have the image's depth.
  const void* weight;  // of each tap, or null for 1
  const void* totals;  // see totals.h; unfold needs them for a mean
};

}  // namespace roi_ops
