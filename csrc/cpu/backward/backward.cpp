// The transpose of pooling on the CPU.
//
// A task owns a tile of one image's gradient, usually a few whole rows, for one slice of channels. It adds up the boxes
// that reach the tile in the order of their rows, in the compute type and with channels together, and writes the tile
// out once. No two tasks share an element and the order of each sum is fixed, so any number of threads gives the same
// bits.
#include "cpu/common/contiguous_copy.h"
#include "cpu/common/entry_points.h"
#include "cpu/forward/bins.h"
#include "cpu/memory.h"
#include "geometry/reach.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class T>
struct TileWorkspace {
  BoxTaps<T> taps;
  Scratch gradient;
  Scratch argmax;
  Scratch sums;
  std::vector<uint8_t> counts;
};

// How one map is cut into tasks.
struct Cut {
  int64_t first_task;
  int64_t slices;
  int slice_width;
  PerAxis<int> tiles;
  PerAxis<int> tile_size;

  int64_t tiles_per_image() const { return int64_t{tiles.y} * tiles.x; }
};

template <class S, class T>
Cut cut_map(const Pooling& pooling, const Map& map, int64_t first_task) {
  const bool channels_last = map.pixels.channel * pooling.planes() == 1;
  const int slice_width = std::min(pooling.class_channels(), channels_last ? 256 : 32);
  const int64_t slices = slice_count(pooling, slice_width);
  // A tile should stay in cache, but bins that straddle two tiles are visited by both.
  const int64_t pixel_bytes = padded_to_lanes<T>(slice_width) * static_cast<int64_t>(sizeof(T));
  const int64_t in_cache = std::max<int64_t>((int64_t{384} << 10) / (map.size.x * pixel_bytes), 4);
  const int64_t wanted_tiles = ceil_div(4 * available_threads(), slices * pooling.images * pooling.map_count);
  const auto height = static_cast<int>(std::min(in_cache, ceil_div<int64_t>(map.size.y, wanted_tiles)));
  // Rows are cut only if the threads' tiles would otherwise be large beside the maps.
  const int64_t map_bytes = pooling.map_elements() * static_cast<int64_t>(sizeof(S));
  const int64_t most_bytes = std::max<int64_t>(512 << 10, map_bytes / (16 * available_threads()));
  const int64_t pieces = ceil_div(height * pixel_bytes * map.size.x, most_bytes);
  const auto width = static_cast<int>(ceil_div<int64_t>(map.size.x, pieces));
  return {
      first_task, slices, slice_width, {ceil_div(map.size.y, height), ceil_div(map.size.x, width)}, {height, width}};
}

template <class T>
C10_NOINLINE void scatter_streamed_bin(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                                       const T* gradient, int lanes, TileAccumulator<T> tile) {
  stream_taps<T>(pooling, box, offset_class, i, j, tile.pixels,
                 [&](const Taps<T>& y, const Taps<T>& x) { scatter_average(gradient, y, x, lanes, tile); });
}

// It does not depend on the dtype of the features, so one copy serves several.
template <class T>
C10_NOINLINE void scatter_patch(const Pooling& pooling, const Box<T>& box, int offset_class, const BoxTaps<T>& taps,
                                PerAxis<Range> patch, Block<T> gradients, Block<LaneInt<T>> all_argmax,
                                TileAccumulator<T> tile) {
  const auto lanes = static_cast<int>(gradients.column_stride);
  for (int i = patch.y.begin; i < patch.y.end; ++i) {
    for (int j = patch.x.begin; j < patch.x.end; ++j) {
      const T* gradient = gradients.at(i - patch.y.begin, j - patch.x.begin);
      const LaneInt<T>* argmax = all_argmax.at(i - patch.y.begin, j - patch.x.begin);
      if (ROI_OPS_RARELY(pooling.sampling.form == BoxForm::Rotated)) {
        const RotatedBin<T> bin(pooling, taps.rotated(), i, j,
                                {positions_reaching<T>(tile.pixels.y), positions_reaching<T>(tile.pixels.x)});
        scatter_rotated_bin(gradient, bin, lanes, tile);
      } else if (ROI_OPS_RARELY(taps.streamed())) {
        scatter_streamed_bin(pooling, box, offset_class, i, j, gradient, lanes, tile);
      } else if (pooling.averages()) {
        scatter_average(gradient, taps.y(i, j), taps.x(i, j), lanes, tile);
      } else if (!pooling.sampling.has_runs()) {
        scatter_argmax(gradient, argmax, taps.y(i, j), taps.x(i, j), lanes, tile);
      } else {
        scatter_to_pixels(gradient, argmax, {taps.y(i, j).on_map, taps.x(i, j).on_map}, pooling.maps[0].size.x, lanes,
                          tile);
      }
    }
  }
}

template <class S, class T>
void scatter_box(const Pooling& pooling, const SortedBoxes<T>& sorted, int place, const Slice& slice,
                 TileAccumulator<T> tile, TileWorkspace<T>& workspace) {
  const Box<T> box = sorted.box(place);
  PerAxis<Range> bins = bins_reaching(pooling, box, slice.section.bins, tile.pixels);
  if (bins.y.empty() || bins.x.empty()) {
    return;
  }
  if (tile.pixels.x.size() == pooling.maps[box.map].size.x) {
    bins.x = slice.section.bins.x;  // whole rows are copied faster
  }
  const int channels = slice.channels.size();
  const int lanes = padded_to_lanes<T>(channels);
  PatchTaps<T> patches(pooling, sorted, place, box, slice.section, bins, lanes, workspace.taps);
  const int64_t count = int64_t{patches.size().y} * patches.size().x * lanes;
  T* values = workspace.gradient.template reserve<T>(count);
  auto* numbers = workspace.argmax.template reserve<LaneInt<T>>(count);
  if (lanes > channels) {
    std::fill_n(values, count, T(0));  // leftovers could be denormal, and slow
  }
  for_each_patch(bins, patches.size(), [&](PerAxis<Range> patch) {
    const int rows = patch.y.size();
    const int columns = patch.x.size();
    const auto gradient = channels_last_block(values, columns, lanes);
    const auto argmax = channels_last_block(numbers, columns, lanes);
    copy_block(bins_block<S>(pooling.pooled, box.row, slice, patch), gradient, rows, columns, channels);
    if (!pooling.averages()) {
      copy_block(bins_block<int32_t>(pooling.argmax, box.row, slice, patch), argmax, rows, columns, channels);
    }
    scatter_patch(pooling, box, slice.section.offset_class, patches.of(patch), patch, gradient, argmax, tile);
  });
}

template <class S>
void fill_zeros(Matrix<S> matrix, int64_t pixels, int channels) {
  if (matrix.channel_stride == 1 && matrix.item_stride == channels) {
    std::memset(static_cast<void*>(matrix.data), 0, pixels * channels * sizeof(S));
  } else if (matrix.item_stride == 1) {
    for (int channel = 0; channel < channels; ++channel) {
      std::memset(static_cast<void*>(matrix.at(0, channel)), 0, pixels * sizeof(S));
    }
  } else {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for (int channel = 0; channel < channels; ++channel) {
        *matrix.at(pixel, channel) = S(0);
      }
    }
  }
}

template <class S>
void fill_zeros(Block<S> block, PerAxis<int> size, int channels) {
  const int together = block.row_stride == size.x * block.column_stride ? size.y : 1;
  for (int row = 0; row < size.y; row += together) {
    fill_zeros(block.line(row), int64_t{together} * size.x, channels);
  }
}

// `rows_reached` has an entry for each place of the sorted.
template <class S, class T>
void compute_tile(const Pooling& pooling, const SortedBoxes<T>& sorted, const Range* rows_reached, const Group& group,
                  const Slice& slice, PerAxis<Range> pixels, TileWorkspace<T>& workspace) {
  const PerAxis<int> size = {pixels.y.size(), pixels.x.size()};
  const int64_t area = int64_t{size.y} * size.x;
  const int channels = slice.channels.size();
  const int lanes = padded_to_lanes<T>(channels);
  const Block<S> result = map_block<S>(pooling, group.map, group.image, slice).from(pixels.y.begin, pixels.x.begin);
  const auto reaches = [&](Range rows) { return !(rows & pixels.y).empty(); };
  if (std::none_of(rows_reached + group.places.begin, rows_reached + group.places.end, reaches)) {
    fill_zeros(result, size, channels);
    return;
  }
  const auto sum_into = [&](Block<T> sums) {
    fill_zeros(sums, size, lanes);
    workspace.counts.assign(area, 0);
    PixelTotals<T> totals(lanes);
    for (int place = group.places.begin; place < group.places.end; ++place) {
      if (reaches(rows_reached[place])) {
        scatter_box<S>(pooling, sorted, place, slice,
                       TileAccumulator<T>{pixels, sums, workspace.counts.data(), &totals}, workspace);
      }
    }
    totals.finish();
  };
  if constexpr (std::is_same_v<S, T>) {
    if (result.channel_stride == 1 && lanes == channels) {
      sum_into(result);
      return;
    }
  }
  const Block<T> sums = channels_last_block(workspace.sums.template reserve<T>(area * lanes), size.x, lanes);
  sum_into(sums);
  copy_block(sums, result, size.y, size.x, channels);
}

template <class S, class T = Compute<S>>
void scatter_all(const Pooling& pooling) {
  SortedBoxes<T> sorted(pooling);
  sorted.cache_taps();
  std::vector<Range> rows_reached(pooling.boxes.count);
  for (int place = 0; place < pooling.boxes.count; ++place) {
    const Box<T> box = sorted.box(place);
    rows_reached[place] = box.pooled() ? pixels_reached(pooling, box).y : Range{0, 0};
  }
  Cut cuts[kMaxMaps];
  int64_t tasks = 0;
  for (int map = 0; map < pooling.map_count; ++map) {
    cuts[map] = cut_map<S, T>(pooling, pooling.maps[map], tasks);
    tasks += cuts[map].slices * cuts[map].tiles_per_image() * pooling.images;
  }
  // Threads work far apart, or they would queue for the same fresh page.
  const int64_t threads = available_threads();
  const int64_t share = ceil_div(tasks, threads);
  run_tasks<TileWorkspace<T>>(share * threads, [&](int64_t turn, TileWorkspace<T>& workspace) {
    const int64_t task = turn % threads * share + turn / threads;
    if (task >= tasks) {
      return;
    }
    int map = pooling.map_count - 1;
    while (task < cuts[map].first_task) {
      --map;
    }
    const Cut& cut = cuts[map];
    const int64_t index = task - cut.first_task;
    const int64_t tile = index % cut.tiles_per_image();
    const int64_t layer = index / cut.tiles_per_image();
    const auto pixels_along = [&](Dim dim, int64_t number) {
      const int first = static_cast<int>(number) * along(dim, cut.tile_size);
      return Range{first, std::min(first + along(dim, cut.tile_size), along(dim, pooling.maps[map].size))};
    };
    compute_tile<S>(pooling, sorted, rows_reached.data(), sorted.group(map, static_cast<int>(layer / cut.slices)),
                    slice_at(pooling, cut.slice_width, layer % cut.slices),
                    {pixels_along(Dim::Y, tile / cut.tiles.x), pixels_along(Dim::X, tile % cut.tiles.x)}, workspace);
  });
}

}  // namespace

void pool_backward(const Pooling& pooling, c10::ScalarType dtype) {
  const SerialIfSmall serial(pooling.map_elements(), pooling.pooled_elements());
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    wants_planar_copy(pooling) ? through_contiguous_copy<S>(pooling, /*reads=*/false, scatter_all<S>)
                               : scatter_all<S>(pooling);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
