// What sliding windows and their transpose share on the CPU.
//
// Both work a line at a time: one row of the image against the windows and taps of the last axis. Borders are settled
// once for each tap, so the inner loops are plain runs that the compiler turns into vectors.
// Many small planes, whose lines are mostly border, go through one table of each tap's pixel instead.
#pragma once

#include <c10/macros/Macros.h>

#include <algorithm>
#include <vector>

#include "core/cpu/threads.h"
#include "windows/geometry/padding.h"
#include "windows/plan/plan.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

using Axis = WindowAxis<int64_t>;

using One = std::integral_constant<int64_t, 1>;
constexpr One kOne;

struct Span {
  int64_t begin;
  int64_t end;
};

// For the pixels of the last axis that lie in `columns`. They are numbered from 0, and the others count as padding.
class LineLayout {
 public:
  Axis x;
  int64_t depth;
  Span whole = {};  // the windows that lie wholly in the image
  bool by_window;
  bool borderless;  // a line is a plain transposition: it has no padding, and its windows lie together
  bool repeats;     // whether the padding holds pixels, which `padding` finds in a whole row
  AxisPadding<int64_t> padding;

  LineLayout(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, Span columns)
      : x(call.axes[2]),
        depth(call.depth),
        by_window(plan.by_window),
        repeats(call.padding_mode != PaddingMode::Zeros),
        padding(x, call.padding_mode) {
    x.padding += columns.begin;
    x.size = columns.end - columns.begin;
    constexpr int64_t kMostTabulated = 4096;
    for (int64_t tap = 0; tap < std::min(x.kernel, kMostTabulated); ++tap) {
      inside_.push_back(inside(tap));
    }
    whole = {inside(0).begin, std::max(inside(0).begin, inside(x.kernel - 1).end)};
    borderless = whole.begin == 0 && whole.end == x.windows && x.window_stride == 1 && x.stride > 1;
  }

  // The windows for which a tap reads the image.
  ROI_OPS_INLINE Span inside(int64_t tap) const {
    return ROI_OPS_RARELY(static_cast<size_t>(tap) >= inside_.size())
               ? Span{x.first_window_from(0, tap), x.first_window_from(x.size, tap)}
               : inside_[tap];
  }

  // The taps of a window that read the image, if there is no dilation.
  ROI_OPS_INLINE Span taps_inside(int64_t window) const {
    const int64_t first = x.pixel(window, 0);
    return {clamped<int64_t>(-first, 0, x.kernel), clamped<int64_t>(x.size - first, 0, x.kernel)};
  }

  // The taps that can read the image for any of these windows.
  ROI_OPS_INLINE Span taps_near(Span windows) const {
    if (!ROI_OPS_RARELY(x.kernel > x.size)) {
      return {0, x.kernel};
    }
    const auto first_from = [&](int64_t distance) {
      return std::min(ceil_div(std::max<int64_t>(distance, 0), x.dilation), x.kernel);
    };
    return {first_from(-x.pixel(windows.end - 1, 0)), first_from(x.size - x.pixel(windows.begin, 0))};
  }

 private:
  std::vector<Span> inside_;
};

struct NoState {};

// Calls body(plane, z, y, state) for each of planes by depth by height items, given the elements that one item writes.
template <class State, class Body>
void for_each_row(int64_t planes, int64_t depth, int64_t height, int64_t elements, const Body& body) {
  const int64_t grain = std::max<int64_t>(1, select::kGrain / elements);
  parallel_for(planes * depth * height, grain, [&](int64_t begin, int64_t end) {
    State state;
    int64_t y = begin % height;
    int64_t z = begin / height % depth;
    int64_t plane = begin / height / depth;
    for (int64_t item = begin; item < end; ++item) {
      body(plane, z, y, state);
      if (++y == height) {
        y = 0;
        z = z + 1 == depth ? 0 : z + 1;
        plane += z == 0 ? 1 : 0;
      }
    }
  });
}

// A line of unfold.
struct Line {
  int64_t plane;
  int64_t offset;  // in the tensor of windows
  // Its taps along the outer axes, and their positions.
  int64_t tz;
  int64_t ty;
  int64_t pz;
  int64_t py;
};

// Calls body(line, state) in the order of the result, so that each of its cache lines is filled while it is in cache.
template <class State, class Body>
void for_each_line(const Windows<int64_t>& call, const Body& body) {
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  const auto visit = [&](int64_t plane, int64_t wz, int64_t wy, int64_t tz, int64_t ty, State& state)
                         C10_ALWAYS_INLINE_ATTRIBUTE {
                           const int64_t offset = plane * call.windows_plane + z.offset(wz, tz) + y.offset(wy, ty);
                           body(Line{plane, offset, tz, ty, z.pixel(wz, tz), y.pixel(wy, ty)}, state);
                         };
  const int64_t elements = call.windows_plane / (z.windows * y.windows);
  if (call.taps_outermost && z.kernel * z.windows == 1) {
    for_each_row<State>(
        call.planes, y.kernel, y.windows, elements / y.kernel,
        [&](int64_t plane, int64_t ty, int64_t wy, State& state) { visit(plane, 0, wy, 0, ty, state); });
    return;
  }
  for_each_row<State>(call.planes, z.windows, y.windows, elements,
                      [&](int64_t plane, int64_t wz, int64_t wy, State& state) {
                        for (int64_t tz = 0; tz < z.kernel; ++tz) {
                          for (int64_t ty = 0; ty < y.kernel; ++ty) {
                            visit(plane, wz, wy, tz, ty, state);
                          }
                        }
                      });
}

// Calls `body` with `step`, as a constant if it is one for which vectors are cheap to gather.
template <class Body>
ROI_OPS_INLINE void with_step(int64_t step, const Body& body) {
  switch (step) {
    case 2:
      return body(std::integral_constant<int64_t, 2>{});
    case 4:
      return body(std::integral_constant<int64_t, 4>{});
    default:
      return body(step);
  }
}

// Copies a row into a line, with zeros in the padding. `row` is null for a row of padding.
template <class Bits>
void copy_line(const LineLayout& layout, const Bits* row, Bits* line);

// For each element of a plane of windows, the element of the image that it holds, counted from 1; 0 for padding.
std::vector<uint32_t> tabulate_sources(Windows<int64_t> call, const select::CpuWindowsPlan& plan);

// The weight of each of those elements, for a call that takes no mean.
template <class T>
std::vector<T> tabulate_weights(Windows<int64_t> call, const select::CpuWindowsPlan& plan);

// Fold by `Table` or `Taps`. For a mean, call.totals must be those of a whole plane.
void fold_planes(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype);

// Unfold with a weight or a mean.
void unfold_weighted(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype);

}  // namespace roi_ops::cpu::CPU_CAPABILITY
