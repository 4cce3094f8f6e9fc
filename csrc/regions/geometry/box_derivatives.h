// How a bin changes with the parameters that place it: its offsets if it has any, or else the coordinates of its box.
//
// There is a class for each kind of bin. It has kCount parameters, and add(place, read, derivatives, blocks) adds the
// bin's derivative with respect to each. For each sample it calls read(rows, columns, sample index) for a square of 2 ×
// 2 pixels, and is linear in what that returns. So a reader that returns pixels gives the derivatives of one channel. A
// reader that returns their dot products with the incoming gradient gives the gradient of the parameters. The level of
// a box and the size of an adaptive grid count as constants.
//
// Two traits allow shortcuts. With kSeparable, a bin is the outer product of pairs(place, dim) along each axis. With
// kOneSquarePerSample, each sample calls the reader once at most.
#pragma once

#include "core/blocked_sum.h"
#include "regions/geometry/box_3d.h"
#include "regions/geometry/pixel_pairs.h"
#include "regions/geometry/rotated.h"

namespace roi_ops {

// ATen's vectors bring their own.
ROI_OPS_INLINE float fmadd(float a, float b, float c) {
  return std::fma(a, b, c);
}
ROI_OPS_INLINE double fmadd(double a, double b, double c) {
  return std::fma(a, b, c);
}

// In row-major order. V is a number, or a vector of them.
template <class V>
struct Square {
  V values[4];
};

// A value of weight 0 is left out, since it may be NaN or infinite.
template <class V, class T>
ROI_OPS_INLINE V weighted_sum(const V& onto, const V& value, T weight) {
  return weight == 0 ? onto : fmadd(value, V(weight), onto);
}

template <class V, class T>
ROI_OPS_INLINE V mixed(const V& low, const V& high, Both<T> weights, const V& onto = V(T(0))) {
  return weighted_sum(weighted_sum(onto, low, weights.low), high, weights.high);
}

// `derivatives` is ordered as the columns of a box: x1 and y1 first, and x2 and y2 from index Axes on.
template <int Axes, class V, class T>
ROI_OPS_INLINE void add_square(const Square<V>& square, const Pair<T>& y, const Pair<T>& x, V* derivatives) {
  const V* values = square.values;
  const V left = mixed(values[0], values[2], y.weights);
  const V right = mixed(values[1], values[3], y.weights);
  const V top = mixed(values[0], values[1], x.weights);
  const V bottom = mixed(values[2], values[3], x.weights);
  derivatives[0] = mixed(left, right, x.first, derivatives[0]);
  derivatives[1] = mixed(top, bottom, y.first, derivatives[1]);
  derivatives[Axes] = mixed(left, right, x.last, derivatives[Axes]);
  derivatives[Axes + 1] = mixed(top, bottom, y.last, derivatives[Axes + 1]);
}

// A bin that is the outer product of its pairs along each axis.
template <bool HasArgmax, class Pairs, class V, class Read, class Blocks>
ROI_OPS_INLINE void add_squares(const Pairs& rows, const Pairs& columns, PerAxis<Stride> share, const Read& read,
                                V* derivatives, Blocks& blocks) {
  rows.for_each(share.y, [&](const auto& y, int qy) {
    columns.for_each(share.x, [&](const auto& x, int qx) {
      add_square<2>(read(y.pixels, x.pixels, HasArgmax ? sample_number(qy, qx, columns.total()) : 0), y, x,
                    derivatives);
      blocks.count(derivatives);
    });
  });
}

// A bin, or a share of its samples.
struct BinPlace {
  int offset_class;
  int i;
  int j;
  PerAxis<Stride> share = {};
};

// In max mode the reader gives zeros for the channels whose argmax is another sample.
template <class T, bool Averages>
class UprightDerivatives {
 public:
  static constexpr int kCount = 4;  // of which offsets use two
  static constexpr bool kHasArgmax = !Averages;
  static constexpr bool kOneSquarePerSample = true;
  static constexpr bool kSeparable = true;

  ROI_OPS_INLINE UprightDerivatives(const Pooling& pooling, const Box<T>& box) : pooling_(pooling), box_(box) {
    const auto share = static_cast<T>(pooling.deformation.scale);
    const PerAxis<double> scale = pooling.maps[box.map].scale;
    rates_ = pooling.is(BinKind::Deformable)
                 ? PerAxis<Rates<T>>{{share * box.axes.y.extent, 0}, {share * box.axes.x.extent, 0}}
                 : PerAxis<Rates<T>>{rates_of_sides<T>(pooling, box.row, {2, 4}, scale.y),
                                     rates_of_sides<T>(pooling, box.row, {1, 3}, scale.x)};
  }

  template <class V, class Read, class Blocks>
  ROI_OPS_INLINE void add(const BinPlace& place, const Read& read, V* derivatives, Blocks& blocks) const {
    add_squares<kHasArgmax>(pairs(place, Dim::Y), pairs(place, Dim::X), place.share, read, derivatives, blocks);
  }

  ROI_OPS_INLINE SampledPairs<T, Averages> pairs(const BinPlace& place, Dim dim) const {
    const Samples<T> samples = bin_samples(pooling_, box_, place.offset_class, place.i, place.j, dim);
    return {pooling_.sampling,
            along(dim, pooling_.maps[box_.map].size),
            samples,
            {along(dim, box_.axes), along(dim, pooling_.sampling.bins), dim == Dim::Y ? place.i : place.j, samples},
            along(dim, rates_)};
  }

 private:
  const Pooling& pooling_;
  const Box<T>& box_;
  PerAxis<Rates<T>> rates_;
};

template <class T>
class PreciseDerivatives {
 public:
  static constexpr int kCount = 4;
  static constexpr bool kHasArgmax = false;
  static constexpr bool kOneSquarePerSample = false;
  static constexpr bool kSeparable = true;

  ROI_OPS_INLINE PreciseDerivatives(const Pooling& pooling, const Box<T>& box) : pooling_(pooling), box_(box) {}

  template <class V, class Read, class Blocks>
  ROI_OPS_INLINE void add(const BinPlace& place, const Read& read, V* derivatives, Blocks& blocks) const {
    add_squares<kHasArgmax>(pairs(place, Dim::Y), pairs(place, Dim::X), place.share, read, derivatives, blocks);
  }

  ROI_OPS_INLINE PrecisePairs<T> pairs(const BinPlace& place, Dim dim) const {
    return {pooling_, box_, dim == Dim::Y ? place.i : place.j, dim};
  }

 private:
  const Pooling& pooling_;
  const Box<T>& box_;
};

template <class T>
class Derivatives3d {
 public:
  static constexpr int kCount = 6;
  static constexpr bool kHasArgmax = false;
  static constexpr bool kOneSquarePerSample = false;
  static constexpr bool kSeparable = false;

  ROI_OPS_INLINE Derivatives3d(const Pooling& pooling, const Box<T>& box)
      : pooling_(pooling), row_(box.row), box_(box_3d(pooling, box)) {}

  template <class V, class Read, class Blocks>
  ROI_OPS_INLINE void add(const BinPlace& place, const Read& read, V* derivatives, Blocks& blocks) const {
    const Volume& volume = pooling_.sampling.volume;
    const SampledPairs<T> slices = pairs(volume.z, box_.z, 3, place.i / volume.y.bins);
    const SampledPairs<T> rows = pairs(volume.y, box_.y, 2, place.i % volume.y.bins);
    const SampledPairs<T> columns = pairs(volume.x, box_.x, 1, place.j);
    slices.for_each({}, [&](const Pair<T>& z, int /*qz*/) {
      rows.for_each(place.share.y, [&](const Pair<T>& y, int /*qy*/) {
        columns.for_each(place.share.x, [&](const Pair<T>& x, int /*qx*/) {
          const auto on_slice = [&](int slice) {
            return read(y.pixels + Both<int>{slice, slice} * volume.y.size, x.pixels, 0);
          };
          add_cube(on_slice(z.pixels.low), on_slice(z.pixels.high), z, y, x, derivatives);
          blocks.count(derivatives);
        });
      });
    });
  }

 private:
  ROI_OPS_INLINE SampledPairs<T> pairs(const VolumeAxis& grid, const Axis<T>& axis, int column, int bin) const {
    const Sampling& sampling = pooling_.sampling;
    const Samples<T> samples = axis_samples(sampling, axis, bin, T(0), map_limits<T>(sampling, grid.size));
    return {sampling,
            grid.size,
            samples,
            {axis, grid.bins, bin, samples},
            rates_of_sides<T>(pooling_, row_, {column, column + 3}, grid.scale)};
  }

  template <class V>
  ROI_OPS_INLINE static void add_cube(const Square<V>& front, const Square<V>& back, const Pair<T>& z, const Pair<T>& y,
                                      const Pair<T>& x, V* derivatives) {
    Square<V> between;
    for (int corner = 0; corner < 4; ++corner) {
      between.values[corner] = mixed(front.values[corner], back.values[corner], z.weights);
    }
    add_square<3>(between, y, x, derivatives);
    const auto value = [&](const V* values) {
      return mixed(mixed(values[0], values[1], x.weights), mixed(values[2], values[3], x.weights), y.weights);
    };
    const V near = value(front.values);
    const V far = value(back.values);
    derivatives[2] = mixed(near, far, z.first, derivatives[2]);
    derivatives[5] = mixed(near, far, z.last, derivatives[5]);
  }

  const Pooling& pooling_;
  int row_;
  Box3d<T> box_;
};

template <class T>
class RotatedDerivatives {
 public:
  static constexpr int kCount = 5;
  static constexpr bool kHasArgmax = false;
  static constexpr bool kOneSquarePerSample = true;
  static constexpr bool kSeparable = false;

  ROI_OPS_INLINE RotatedDerivatives(const Pooling& pooling, const Box<T>& box)
      : pooling_(pooling), box_(rotated_box(pooling, box)), scale_(static_cast<T>(pooling.maps[box.map].scale.x)) {
    const auto stretch = [&](int column) {
      const T side = coordinate<T>(pooling.boxes, box.row, column) * scale_;
      return side < static_cast<T>(pooling.sampling.min_extent) ? T(0) : scale_;
    };
    stretch_ = {stretch(4), stretch(3)};
  }

  template <class V, class Read, class Blocks>
  ROI_OPS_INLINE void add(const BinPlace& place, const Read& read, V* derivatives, Blocks& blocks) const {
    const Sampling& sampling = pooling_.sampling;
    const PerAxis<int> size = box_.map_size;
    const RotatedBin<T> bin(pooling_, box_, place.i, place.j);
    const PerAxis<Progress<T>> progress = {{box_.axes.y, sampling.bins.y, place.i, bin.samples().y},
                                           {box_.axes.x, sampling.bins.x, place.j, bin.samples().x}};
    // How a step along each axis of the frame moves a sample in x and in y.
    const Both<T> along_u = Both<T>{box_.cos, -box_.sin} * bin.scale();
    const Both<T> along_v = Both<T>{box_.sin, box_.cos} * bin.scale();
    const auto turn = static_cast<T>(sampling.radians_per_unit);
    const auto add_sample = [&](PerAxis<T> position, PerAxis<int> index) {
      const Pair<T> y = pair_at(sampling, size.y, position.y);
      const Pair<T> x = pair_at(sampling, size.x, position.x);
      V of_position[] = {V(T(0)), V(T(0)), V(T(0)), V(T(0))};
      add_square<2>(read(y.pixels, x.pixels, 0), y, x, of_position);
      const T v = progress.y.at(index.y) - T(0.5);
      const T u = progress.x.at(index.x) - T(0.5);
      const Both<T> motions[] = {
          {scale_ * bin.scale(), 0},
          {0, scale_ * bin.scale()},
          along_u * (u * stretch_.x),
          along_v * (v * stretch_.y),
          along_u * (v * box_.axes.y.extent * turn) + along_v * (-u * box_.axes.x.extent * turn)};
      for (int k = 0; k < kCount; ++k) {
        derivatives[k] = mixed(of_position[0], of_position[1], motions[k], derivatives[k]);
      }
      blocks.count(derivatives);
    };
    const Range rows = bin.samples().y.on_map;
    ROI_OPS_NO_UNROLL
    for (int row = rows.begin + place.share.y.first; row < rows.end; row += place.share.y.step) {
      bin.for_each_in_row(row, place.share.x,
                          [&](PerAxis<T> position, int column) { add_sample(position, {row, column}); });
    }
  }

 private:
  const Pooling& pooling_;
  RotatedBox<T> box_;
  T scale_;
  PerAxis<T> stretch_;
};

template <class Derivatives>
struct TypeTag {
  using Type = Derivatives;
};

// Calls body(TypeTag) with the class for the call's bins. None of them is for padding or bad boxes.
template <class T, class Body>
void with_derivatives(const Sampling& sampling, const Body& body) {
  switch (sampling.kind) {
    case BinKind::Upright:
    case BinKind::Deformable:
      return sampling.reduction == Reduction::Average ? body(TypeTag<UprightDerivatives<T, true>>{})
                                                      : body(TypeTag<UprightDerivatives<T, false>>{});
    case BinKind::Rotated:
      return body(TypeTag<RotatedDerivatives<T>>{});
    case BinKind::Volume:
      return body(TypeTag<Derivatives3d<T>>{});
    case BinKind::Precise:
      return body(TypeTag<PreciseDerivatives<T>>{});
    case BinKind::Pixels:  // which have no derivative
      return;
  }
}

// Where the gradient of one box, or of one of its offsets, lies in a contiguous tensor of their shape.
struct BoxGradientIndex {
  int64_t first;
  int step;
  int count;

  ROI_OPS_INLINE int64_t at(int k) const { return first + int64_t{k} * step; }
};

ROI_OPS_INLINE BoxGradientIndex box_gradient_index(const Pooling& pooling, int row, int offset_class, int part) {
  const Deformation& deformation = pooling.deformation;
  const int columns = box_columns(box_form(pooling.sampling.kind));
  return pooling.is(BinKind::Deformable)
             ? BoxGradientIndex{offset_plane_start(deformation, row, offset_class, Dim::X) + part,
                                deformation.parts.y * deformation.parts.x, 2}
             : BoxGradientIndex{int64_t{row} * columns + 1, 1, columns - 1};
}

}  // namespace roi_ops
