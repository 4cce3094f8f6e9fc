// Pasting masks. Along each axis, a pixel of the image reads a position in the mask, which is padded with zeros.
#pragma once

#include <type_traits>

#include "regions/geometry/samples.h"

namespace roi_ops {

constexpr int kMaxMaskSide = 4096;

enum class PasteConvention : int8_t {
  Detectron2,   // the mask fills the box
  Torchvision,  // with a border of one zero, it fills a box that is grown to match, and cut to whole pixels
};

// The forward pass reads `masks` and writes `images`, and the backward pass does the reverse. What is written is
// contiguous.
struct PasteCall {
  BoxTable boxes;  // without an image column
  Strided masks;
  Strided images;
  int channels;
  PerAxis<int> mask_size;
  PerAxis<int> image_size;
  PasteConvention convention;
  bool has_threshold;  // and so bool images
  double threshold;

  ROI_OPS_INLINE int64_t planes() const { return int64_t{boxes.count} * channels; }
};

// A pixel reads the cells `low` and `low + 1` of the mask. A cell outside it has weight 0.
template <class T>
struct PasteTaps {
  int low;
  T weights[2];

  ROI_OPS_INLINE T weight_on(int cell) const { return cell == low ? weights[0] : cell == low + 1 ? weights[1] : 0; }

  // read(cell) is not called for a weight of 0.
  template <class Read>
  ROI_OPS_INLINE T blend(const Read& read) const {
    return (weights[0] != 0 ? weights[0] * read(low) : 0) + (weights[1] != 0 ? weights[1] * read(low + 1) : 0);
  }
};

template <class T>
struct PasteAxis {
  T start;
  T rate;   // cells a pixel
  T shift;  // of the first cell's centre from `start`, in cells
  int cells;
  Range pixels;  // all others are 0

  ROI_OPS_INLINE PasteTaps<T> taps(int pixel) const {
    const T position = (static_cast<T>(pixel) - start + T(0.5)) * rate - shift;
    if (!(position > -1 && position < static_cast<T>(cells))) {
      return {};
    }
    const T whole = std::floor(position);
    const auto low = static_cast<int>(whole);
    return {low, {low >= 0 ? 1 - (position - whole) : 0, low + 1 < cells ? position - whole : 0}};
  }

  // The pixels that may read any of these cells.
  ROI_OPS_INLINE Range pixels_reading(Range some) const {
    const auto pixel_at = [&](int position) { return (position + double{shift}) / rate + start - 0.5; };
    const double a = pixel_at(some.begin - 1);
    const double b = pixel_at(some.end);
    return cut_to_pixels(lesser(a, b), greater(a, b) + 2);
  }

  ROI_OPS_INLINE Range cut_to_pixels(double begin, double end) const {
    const auto first = static_cast<int>(clamped<double>(begin, pixels.begin, pixels.end));
    return {first, static_cast<int>(clamped<double>(end, first, pixels.end))};
  }
};

// The first and last pixel of torchvision's box. Cutting to integers magnifies rounding, so B is the boxes' own type.
template <class B>
ROI_OPS_INLINE Interval<double> grown_box(double low, double high, int cells) {
  const B centre = (static_cast<B>(high) + static_cast<B>(low)) * B(0.5);
  const B half = (static_cast<B>(high) - static_cast<B>(low)) * B(0.5) * static_cast<B>((cells + 2.0) / cells);
  return {std::trunc(centre - half), std::trunc(centre + half)};
}

template <class T>
ROI_OPS_INLINE PasteAxis<T> paste_axis(const PasteCall& call, Dim dim, double low, double high) {
  const int cells = along(dim, call.mask_size);
  PasteAxis<T> axis = {static_cast<T>(low), 0, T(0.5), cells, {0, along(dim, call.image_size)}};
  if (call.convention == PasteConvention::Torchvision) {
    const auto [first, last] =
        call.boxes.is_double ? grown_box<double>(low, high, cells) : grown_box<float>(low, high, cells);
    return {static_cast<T>(first), static_cast<T>((cells + 2) / greater(1.0, last - first + 1)), T(1.5), cells,
            axis.cut_to_pixels(first, last + 1)};
  }
  axis.rate = static_cast<T>(cells / (high - low));
  axis.pixels = axis.pixels_reading({0, cells});
  return axis;
}

template <class T>
struct PasteBox {
  PerAxis<PasteAxis<T>> axes;  // without pixels if the box is not finite
  bool finite;
};

template <class T>
ROI_OPS_INLINE PasteBox<T> paste_box(const PasteCall& call, int row) {
  double corners[4];
  bool finite = true;
  ROI_OPS_UNROLL
  for (int column = 0; column < 4; ++column) {
    corners[column] = box_entry(call.boxes, row, column);
    finite = finite && std::isfinite(static_cast<T>(corners[column]));
  }
  if (!finite) {
    return {};
  }
  return {{paste_axis<T>(call, Dim::Y, corners[1], corners[3]), paste_axis<T>(call, Dim::X, corners[0], corners[2])},
          true};
}

// A quick test: true only if the box is finite, and leaves these rows of the image 0 in either convention.
ROI_OPS_INLINE bool is_far_from(const PasteCall& call, int row, Range rows) {
  constexpr double kRoundingPixels = 4;
  const double top = box_entry(call.boxes, row, 1);
  const double bottom = box_entry(call.boxes, row, 3);
  const double size = std::fabs(box_entry(call.boxes, row, 0)) + std::fabs(box_entry(call.boxes, row, 2)) +
                      std::fabs(top) + std::fabs(bottom);
  const double gap = greater(lesser(top, bottom) - rows.end, rows.begin - greater(top, bottom)) - kRoundingPixels;
  return size < 1e30 && gap * call.mask_size.y > 1.01 * std::fabs(bottom - top);  // over a cell of the mask
}

// What an image holds for a value: S, or bool. The threshold applies to the value as S would hold it.
template <class Out, class S, class T>
ROI_OPS_INLINE Out pasted_value(T value, T threshold) {
  if constexpr (std::is_same_v<Out, bool>) {
    return static_cast<T>(static_cast<S>(value)) >= threshold;
  } else {
    return static_cast<S>(value);
  }
}

// A task of the forward pass writes a contiguous piece of one plane: whole rows, or part of one.
struct PasteTiling {
  PerAxis<int> size;
  PerAxis<int> tiles;  // of a plane

  ROI_OPS_INLINE int64_t per_plane() const { return int64_t{tiles.y} * tiles.x; }
  ROI_OPS_INLINE PerAxis<Range> pixels(PerAxis<int> image_size, int row, int column) const {
    return {{row * size.y, lesser((row + 1) * size.y, image_size.y)},
            {column * size.x, lesser((column + 1) * size.x, image_size.x)}};
  }
};

}  // namespace roi_ops
