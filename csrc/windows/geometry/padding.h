// Padding that repeats pixels: which pixel a position outside the image stands for.
#pragma once

#include "windows/geometry/windows.h"

namespace roi_ops {

// The padding of one axis. Reflected and circular padding are no longer than the image, so they turn or wrap once.
template <class Index>
struct AxisPadding {
  // A position outside stands for the pixel slope * position + before, or + after.
  Index slope = 0;
  Index before = 0;
  Index after = 0;

  AxisPadding() = default;

  ROI_OPS_INLINE AxisPadding(const WindowAxis<int64_t>& axis, PaddingMode mode) {
    const auto size = static_cast<Index>(axis.size);
    if (mode == PaddingMode::Circular) {
      slope = 1;
      before = size;
      after = -size;
    } else {
      slope = mode == PaddingMode::Reflect ? -1 : 0;
      after = (1 - slope) * (size - 1);
    }
  }

  ROI_OPS_INLINE Index source(const WindowAxis<Index>& axis, Index position) const {
    return axis.holds(position) ? position : slope * position + (position < 0 ? before : after);
  }
};

template <class Index>
struct WindowPadding {
  AxisPadding<Index> axes[kWindowAxes];

  ROI_OPS_INLINE explicit WindowPadding(const Windows<int64_t>& call) {
    for (int a = 0; a < kWindowAxes; ++a) {
      axes[a] = AxisPadding<Index>(call.axes[a], call.padding_mode);
    }
  }
};

}  // namespace roi_ops
