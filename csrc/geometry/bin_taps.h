// The taps of a bin along one axis, for every form and convention whose bins are separable.
#pragma once

#include "geometry/pixel_bins.h"
#include "geometry/reach.h"

namespace roi_ops {

// The `on_map` of a run holds its pixels.
template <class Run, class T>
ROI_OPS_INLINE TapList<T> write_run_taps(const Run& run, Tap<T>* taps, int capacity) {
  const int count = greater(run.pixels.size(), 0);
  ROI_OPS_NO_UNROLL
  for (int k = 0; count <= capacity && k < count; ++k) {
    taps[k] = {run.pixels.begin + k, run.weight(run.pixels.begin + k)};
  }
  return {count, run.scale, run.pixels, count};
}

template <class T>
ROI_OPS_INLINE Tap<T> stacked(Tap<T> slice, Tap<T> row, int height) {
  return {slice.pixel * height + row.pixel, slice.weight * row.weight};
}

// Every tap along y on every slice that has one along z. Those of z wait at the end of `taps` meanwhile.
template <class T>
ROI_OPS_INLINE TapList<T> write_stacked_taps(const Sampling& sampling, const SolidSamples<T>& samples, Tap<T>* taps,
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

// A count above `capacity` means that the taps did not fit. Plain promises a plain sampling.
template <bool Plain = false, class T>
ROI_OPS_INLINE TapList<T> write_bin_taps(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                                         Dim dim, Tap<T>* taps, int capacity) {
  const Sampling& sampling = pooling.sampling;
  const int size = along(dim, pooling.maps[box.map].size);
  if (Plain || sampling.plain()) {
    return write_taps(sampling, size, bin_samples(pooling, box, offset_class, i, j, dim), taps, capacity);
  }
  if (sampling.has_runs()) {
    return with_run(pooling, box, dim == Dim::Y ? i : j, dim,
                    [&](const auto& run) { return write_run_taps(run, taps, capacity); });
  }
  return dim == Dim::Y ? write_stacked_taps(sampling, solid_samples(pooling, box, i, 0), taps, capacity)
                       : write_taps(sampling, size, solid_samples(pooling, box, 0, j).x, taps, capacity);
}

// The same taps, for engines with no memory to hold them. An axis has two ways to go through them:
//   for_each(visit) calls visit(taps) for a few at a time, unmerged;
//   for_each_merged(pixels, visit) calls visit(tap) once for each of `pixels` that has weight.
template <class T>
struct SampledAxis {
  const Sampling& sampling;
  int size;
  Samples<T> samples;

  ROI_OPS_INLINE SampledAxis(const Sampling& rule, int map_size, const Samples<T>& all)
      : sampling(rule), size(map_size), samples(weighted_samples(rule, map_size, all)) {}

  ROI_OPS_INLINE T scale() const { return samples.scale; }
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

template <class Run, class T>
struct RunAxis {
  Run run;

  ROI_OPS_INLINE T scale() const { return run.scale; }
  template <class Visit>
  ROI_OPS_INLINE void for_each(const Visit& visit) const {
    ROI_OPS_NO_UNROLL
    for (int pixel = run.pixels.begin; pixel < run.pixels.end; ++pixel) {
      const Tap<T> taps[] = {{pixel, run.weight(pixel)}};
      visit(taps);
    }
  }
  template <class Visit>
  ROI_OPS_INLINE void for_each_merged(Range pixels, const Visit& visit) const {
    pixels = pixels & run.pixels;
    for (int pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      visit(Tap<T>{pixel, run.weight(pixel)});
    }
  }
};

template <class T>
struct StackedAxis {
  SampledAxis<T> z;
  SampledAxis<T> y;

  ROI_OPS_INLINE T scale() const { return z.scale() * y.scale(); }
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

template <template <class> class Run, class T>
ROI_OPS_INLINE PerAxis<RunAxis<Run<T>, T>> run_axes(const Pooling& pooling, const Box<T>& box, int i, int j) {
  return {{{pooling, box, i, Dim::Y}}, {{pooling, box, j, Dim::X}}};
}

template <class T>
struct SolidAxes {
  StackedAxis<T> y;
  SampledAxis<T> x;
};

template <class T>
ROI_OPS_INLINE SolidAxes<T> solid_axes(const Pooling& pooling, const Box<T>& box, int i, int j) {
  const Sampling& sampling = pooling.sampling;
  const SolidSamples<T> samples = solid_samples(pooling, box, i, j);
  return {{{sampling, sampling.volume.z.size, samples.z}, {sampling, sampling.volume.y.size, samples.y}},
          {sampling, sampling.volume.x.size, samples.x}};
}

// Calls body(axes) with the y and the x axis of bin (i, j). Plain promises a plain sampling.
template <bool Plain = false, class T, class Body>
ROI_OPS_INLINE void with_axes(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                              const Body& body) {
  if (Plain || pooling.sampling.plain()) {
    body(sampled_axes(pooling, box, offset_class, i, j));
  } else if (pooling.sampling.convention == Convention::Precise) {
    body(run_axes<PreciseRun>(pooling, box, i, j));
  } else if (pooling.sampling.has_runs()) {
    body(run_axes<RoundedRun>(pooling, box, i, j));
  } else {
    body(solid_axes(pooling, box, i, j));
  }
}

}  // namespace roi_ops
