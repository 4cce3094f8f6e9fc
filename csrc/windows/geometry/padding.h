// Padding that repeats pixels: which pixel a position outside the image stands for, and which taps read a pixel so.
#pragma once

#include "windows/geometry/windows.h"

namespace roi_ops {

// Elements of a plane of windows that go to one pixel.
template <class Index>
struct TermRun {
  Index first;
  Index step;
  Index count;

  ROI_OPS_INLINE Index at(Index term) const { return first + term * step; }
};

template <class Index>
ROI_OPS_INLINE TermRun<Index> terms_of(const WindowAxis<Index>& axis, Cover<Index> cover) {
  return {axis.offset(cover.window, cover.tap), axis.cover_step(), cover.count};
}

// Consecutive taps of one window.
template <class Index>
struct TapRun {
  Index window;
  Index tap;
  Index count;
};

template <class Index>
ROI_OPS_INLINE TermRun<Index> terms_of(const WindowAxis<Index>& axis, TapRun<Index> taps) {
  return {axis.offset(taps.window, taps.tap), axis.tap_stride, taps.count};
}

template <class Index>
struct RunNumbers {
  Index begin;
  Index end;
};

// The padding of one axis. Reflected and circular padding are no longer than the image, so they turn or wrap once.
template <class Index>
struct AxisPadding {
  using Axis = WindowAxis<Index>;

  // A position outside stands for the pixel slope * position + before, or + after.
  Index slope = 0;
  Index before = 0;
  Index after = 0;
  Index last = 0;  // the greatest position that is read
  // The windows that reach past either end.
  Index windows_before = 0;
  Index windows_after = 0;

  AxisPadding() = default;

  ROI_OPS_INLINE AxisPadding(const WindowAxis<int64_t>& axis, PaddingMode mode)
      : last(static_cast<Index>(axis.last_position())),
        windows_before(static_cast<Index>(axis.first_window_from(0, 0))),
        windows_after(static_cast<Index>(axis.windows - axis.first_window_from(axis.size, axis.kernel - 1))) {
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

  ROI_OPS_INLINE Index source(const Axis& axis, Index position) const {
    return axis.holds(position) ? position : slope * position + (position < 0 ? before : after);
  }

  // The taps that read the padding, in windows_before + windows_after runs.
  ROI_OPS_INLINE TapRun<Index> overhang(const Axis& axis, Index number) const {
    const bool is_before = number < windows_before;
    const Index window = is_before ? number : axis.windows - windows_after + (number - windows_before);
    const Index distance = greater<Index>((is_before ? 0 : axis.size) - axis.pixel(window, 0), 0);
    const Index taps = lesser(axis.dilation == 1 ? distance : ceil_div(distance, axis.dilation), axis.kernel);
    return {window, is_before ? 0 : taps, is_before ? taps : axis.kernel - taps};
  }

  // The runs of taps that read a pixel through the padding. An end that is replicated has one for each overhang. Other
  // pixels have run 0 for a copy before the image, and run 1 for one after it.
  ROI_OPS_INLINE RunNumbers<Index> runs(const Axis& axis, Index pixel) const {
    if (slope == 0) {
      return {pixel == 0 ? 0 : windows_before, windows_before + (pixel == axis.size - 1 ? windows_after : 0)};
    }
    const Index first = slope * (pixel - before);
    const Index second = slope * (pixel - after);
    return {first < 0 && first >= -axis.padding ? 0 : 1, second >= axis.size && second <= last ? 2 : 1};
  }

  ROI_OPS_INLINE TermRun<Index> run(const Axis& axis, Index pixel, Index number) const {
    if (slope == 0) {
      return terms_of(axis, overhang(axis, number));
    }
    return terms_of(axis, axis.cover(slope * (pixel - (number == 0 ? before : after))));
  }

  // A bound on the taps that read any one pixel, where at most `direct` read a position.
  ROI_OPS_INLINE Index most_terms(const Axis& axis, Index direct) const {
    if (slope != 0) {
      const Index first = lesser(windows_before, direct);
      const Index second = lesser(windows_after, direct);
      const bool sides_meet = axis.padding + (last - axis.size + 1) + 2 > axis.size;
      return direct + (sides_meet ? first + second : greater(first, second));
    }
    const auto at_end = [&](Index pixel) {
      Index terms = axis.cover(pixel).count;
      for (RunNumbers<Index> left = runs(axis, pixel); left.begin < left.end; ++left.begin) {
        terms += overhang(axis, left.begin).count;
      }
      return terms;
    };
    return greater(direct, greater(at_end(0), at_end(axis.size - 1)));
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

// Calls body(offset) for the taps along an axis that read `pixel`: those of `direct`, then those in the padding.
template <class Index, class Body>
ROI_OPS_INLINE void for_each_term(const WindowAxis<Index>& axis, const AxisPadding<Index>& padding, Index pixel,
                                  TermRun<Index> direct, RunNumbers<Index> runs, const Body& body) {
  ROI_OPS_NO_UNROLL
  for (TermRun<Index> run = direct;; run = padding.run(axis, pixel, runs.begin++)) {
    ROI_OPS_NO_UNROLL
    for (; run.count > 0; --run.count, run.first += run.step) {
      body(run.first);
    }
    if (runs.begin == runs.end) {
      return;
    }
  }
}

}  // namespace roi_ops
