// The taps of a bin along one axis, for every form and convention whose bins are separable.
#pragma once

#include "regions/geometry/pixel_bins.h"
#include "regions/geometry/reach.h"

namespace roi_ops {

// The `on_map` of a pixel bin holds its pixels.
template <class PixelBin, class T>
ROI_OPS_INLINE TapList<T> write_pixel_taps(const PixelBin& pixel_bin, Tap<T>* taps, int capacity) {
  const int count = greater(pixel_bin.pixels.size(), 0);
  ROI_OPS_NO_UNROLL
  for (int k = 0; count <= capacity && k < count; ++k) {
    taps[k] = {pixel_bin.pixels.begin + k, pixel_bin.weight(pixel_bin.pixels.begin + k)};
  }
  return {count, pixel_bin.scale, pixel_bin.pixels, count};
}

template <class T>
ROI_OPS_INLINE Tap<T> stacked(Tap<T> slice, Tap<T> row, int height) {
  return {slice.pixel * height + row.pixel, slice.weight * row.weight};
}

// Every tap along y on every slice that has one along z. Those of z wait at the end of `taps` meanwhile.
template <class T>
ROI_OPS_INLINE TapList<T> write_stacked_taps(const Sampling& sampling, const Samples3d<T>& samples, Tap<T>* taps,
                                             int capacity) {
  const int height = sampling.volume.y.size;
  const int slices = write_taps(sampling, sampling.volume.z.size, samples.z, taps, capacity).count;
  TapList<T> list = {capacity + 1, samples.z.scale * samples.y.scale, {}, 0};
  if (slices > capacity) {
    return list;
  }
  const int room = capacity - slices;
  ROI_OPS_NO_UNROLL
  for (int k = slices - 1; k >= 0; --k) {
    taps[room + k] = taps[k];
  }
  const int rows = write_taps(sampling, height, samples.y, taps, room).count;
  if (int64_t{rows} * slices > room) {
    return list;
  }
  ROI_OPS_NO_UNROLL
  for (int k = slices - 1; k >= 0; --k) {
    const Tap<T> slice = taps[room + k];
    ROI_OPS_NO_UNROLL
    for (int row = 0; row < rows; ++row) {
      taps[k * rows + row] = stacked(slice, taps[row], height);
    }
  }
  list.count = rows * slices;
  return list;
}

// A count above `capacity` means that the taps did not fit. Upright promises has_upright_samples().
template <bool Upright = false, class T>
ROI_OPS_INLINE TapList<T> write_bin_taps(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                                         Dim dim, Tap<T>* taps, int capacity) {
  const Sampling& sampling = pooling.sampling;
  const int size = along(dim, pooling.maps[box.map].size);
  const BinKind kind = Upright ? BinKind::Upright : sampling.kind;
  if (has_upright_samples(kind)) {
    return write_taps(sampling, size, bin_samples(pooling, box, offset_class, i, j, dim), taps, capacity);
  }
  if (has_whole_pixels(kind)) {
    return with_pixel_bin(pooling, box, dim == Dim::Y ? i : j, dim,
                          [&](const auto& bin) { return write_pixel_taps(bin, taps, capacity); });
  }
  return dim == Dim::Y ? write_stacked_taps(sampling, samples_3d(pooling, box, i, 0), taps, capacity)
                       : write_taps(sampling, size, samples_3d(pooling, box, 0, j).x, taps, capacity);
}

// How many tap lists `bins` need: one for each row and each column of them, or two for each bin if they are deformable.
ROI_OPS_INLINE PerAxis<int> list_counts(const Pooling& pooling, PerAxis<int> bins) {
  return pooling.is(BinKind::Deformable) ? PerAxis<int>{bins.y * bins.x, bins.y * bins.x} : bins;
}

// The same taps, for engines with no memory to hold them. An axis has two ways to go through them:
//   for_each(visit) calls visit(taps) for a few at a time, unmerged;
//   for_each_merged(pixels, visit) calls visit(tap) once for each of `pixels` that has weight.
// Its span() holds all its pixels.
template <class T>
struct SampledAxis {
  const Sampling& sampling;
  int size;
  Samples<T> samples;

  ROI_OPS_INLINE SampledAxis(const Sampling& rule, int map_size, const Samples<T>& all)
      : sampling(rule), size(map_size), samples(weighted_samples(rule, map_size, all)) {}

  ROI_OPS_INLINE T scale() const { return samples.scale; }
  ROI_OPS_INLINE Range span() const {
    const T first = samples.position(samples.on_map.begin);
    const T last = samples.position(samples.on_map.end - 1);
    return samples.on_map.empty() ? Range{0, 0} : pixels_next_to<T>({lesser(first, last), greater(first, last)}, size);
  }
  template <class Visit>
  ROI_OPS_INLINE void for_each(const Visit& visit) const {
    ROI_OPS_NO_UNROLL
    for (int q = samples.on_map.begin; q < samples.on_map.end; ++q) {
      const Neighbours<T> pair = weighted_neighbours(sampling, size, samples.position(q));
      const Tap<T> taps[] = {pair.low, pair.high};
      visit(taps);
    }
  }
  template <class Visit>
  ROI_OPS_INLINE void for_each_merged(Range pixels, const Visit& visit) const {
    Samples<T> near = samples;
    near.on_map = samples_within(samples, samples.on_map, positions_reaching<T>(pixels));
    for_each_merged_tap(sampling, size, near, [&](Tap<T> tap) {
      if (pixels.contains(tap.pixel)) {
        visit(tap);
      }
      return true;
    });
  }
};

template <class PixelBin, class T>
struct PixelAxis {
  PixelBin pixel_bin;

  ROI_OPS_INLINE T scale() const { return pixel_bin.scale; }
  ROI_OPS_INLINE Range span() const { return pixel_bin.pixels; }
  template <class Visit>
  ROI_OPS_INLINE void for_each(const Visit& visit) const {
    ROI_OPS_NO_UNROLL
    for (int pixel = pixel_bin.pixels.begin; pixel < pixel_bin.pixels.end; ++pixel) {
      const Tap<T> taps[] = {{pixel, pixel_bin.weight(pixel)}};
      visit(taps);
    }
  }
  template <class Visit>
  ROI_OPS_INLINE void for_each_merged(Range pixels, const Visit& visit) const {
    pixels = pixels & pixel_bin.pixels;
    for (int pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      visit(Tap<T>{pixel, pixel_bin.weight(pixel)});
    }
  }
};

template <class T>
struct StackedAxis {
  SampledAxis<T> z;
  SampledAxis<T> y;

  ROI_OPS_INLINE T scale() const { return z.scale() * y.scale(); }
  ROI_OPS_INLINE Range span() const { return stacked(z.span(), y.span(), y.size); }
  template <class Visit>
  ROI_OPS_INLINE void for_each(const Visit& visit) const {
    z.for_each([&](const Tap<T>* slices) {
      y.for_each([&](const Tap<T>* rows) {
        const Tap<T> taps[] = {stacked(slices[0], rows[0], y.size), stacked(slices[0], rows[1], y.size),
                               stacked(slices[1], rows[0], y.size), stacked(slices[1], rows[1], y.size)};
        visit(taps);
      });
    });
  }
  template <class Visit>
  ROI_OPS_INLINE void for_each_merged(Range pixels, const Visit& visit) const {
    z.for_each_merged({pixels.begin / y.size, ceil_div(pixels.end, y.size)}, [&](Tap<T> slice) {
      const int top = slice.pixel * y.size;
      y.for_each_merged(Range{pixels.begin - top, pixels.end - top} & Range{0, y.size},
                        [&](Tap<T> row) { visit(stacked(slice, row, y.size)); });
    });
  }
};

template <class T>
ROI_OPS_INLINE PerAxis<SampledAxis<T>> sampled_axes(const Pooling& pooling, const Box<T>& box, int offset_class, int i,
                                                    int j) {
  const PerAxis<int> size = pooling.maps[box.map].size;
  return {{pooling.sampling, size.y, bin_samples(pooling, box, offset_class, i, j, Dim::Y)},
          {pooling.sampling, size.x, bin_samples(pooling, box, offset_class, i, j, Dim::X)}};
}

template <template <class> class PixelBin, class T>
ROI_OPS_INLINE PerAxis<PixelAxis<PixelBin<T>, T>> pixel_axes(const Pooling& pooling, const Box<T>& box, int i, int j) {
  return {{{pooling, box, i, Dim::Y}}, {{pooling, box, j, Dim::X}}};
}

template <class T>
struct Axes3d {
  StackedAxis<T> y;
  SampledAxis<T> x;
};

template <class T>
ROI_OPS_INLINE Axes3d<T> axes_3d(const Pooling& pooling, const Box<T>& box, int i, int j) {
  const Sampling& sampling = pooling.sampling;
  const Samples3d<T> samples = samples_3d(pooling, box, i, j);
  return {{{sampling, sampling.volume.z.size, samples.z}, {sampling, sampling.volume.y.size, samples.y}},
          {sampling, sampling.volume.x.size, samples.x}};
}

// Calls body(axes) with the y and the x axis of bin (i, j). Upright promises has_upright_samples().
template <bool Upright = false, class T, class Body>
ROI_OPS_INLINE void with_axes(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                              const Body& body) {
  switch (Upright ? BinKind::Upright : pooling.sampling.kind) {
    case BinKind::Upright:
    case BinKind::Deformable:
      return body(sampled_axes(pooling, box, offset_class, i, j));
    case BinKind::Pixels:
      return body(pixel_axes<RoundedBin>(pooling, box, i, j));
    case BinKind::Precise:
      return body(pixel_axes<PreciseBin>(pooling, box, i, j));
    case BinKind::Volume:
      return body(axes_3d(pooling, box, i, j));
    case BinKind::Rotated:  // which is not separable
      return;
  }
}

}  // namespace roi_ops
