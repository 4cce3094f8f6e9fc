// The gradient of the feature maps on the CPU.
//
// A task owns a tile of one image's gradient, usually a few whole rows, for one slice of channels. It adds up the boxes
// that reach the tile in the order of their rows, in the compute type and with channels together, and writes the tile
// out once. No two tasks share an element and the order of each sum is fixed, so any number of threads gives the same
// bits.
#include "cpu/backward/bins.h"
#include "cpu/common/contiguous_copy.h"
#include "cpu/common/entry_points.h"
#include "cpu/common/sorted_boxes.h"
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
  std::vector<uint16_t> counts;
  TileColumns<T> columns;
};

// The tasks of one map.
struct MapTasks {
  int64_t first;
  int64_t slices;
  PerAxis<int> tiles;

  int64_t tiles_per_image() const { return int64_t{tiles.y} * tiles.x; }
};

template <class T>
C10_NOINLINE void scatter_streamed_bin(const Pooling& pooling, const Box<T>& box, int offset_class, int i, int j,
                                       const T* gradient, int lanes, TileAccumulator<T> tile) {
  stream_taps<T>(pooling, box, offset_class, i, j, tile.pixels,
                 [&](const Taps<T>& y, const Taps<T>& x) { scatter_average(gradient, y, x, lanes, tile); });
}

// For averages whose rows of bins share their taps. Like scatter_patch, it does not depend on the dtype of the
// features, so one copy serves several.
template <class T>
C10_NOINLINE void scatter_rows(const BoxTaps<T>& taps, PerAxis<Range> patch, Block<T> gradients,
                               TileAccumulator<T> tile, TileColumns<T>& columns) {
  const auto lanes = static_cast<int>(gradients.column_stride);
  const Taps<T>* x = &taps.x(patch.y.begin, patch.x.begin);
  columns.build({x, x + patch.x.size()}, tile.pixels.x, tile.sums.column_stride);
  for (int i = 0; i < patch.y.size(); ++i) {
    scatter_row(gradients.at(i, 0), taps.y(patch.y.begin + i, patch.x.begin), x, columns, lanes, tile);
  }
}

template <class T>
C10_NOINLINE void scatter_patch(const Pooling& pooling, const Box<T>& box, int offset_class, const BoxTaps<T>& taps,
                                PerAxis<Range> patch, Block<T> gradients, Block<LaneInt<T>> all_argmax,
                                TileAccumulator<T> tile) {
  const auto lanes = static_cast<int>(gradients.column_stride);
  for (int i = patch.y.begin; i < patch.y.end; ++i) {
    for (int j = patch.x.begin; j < patch.x.end; ++j) {
      const T* gradient = gradients.at(i - patch.y.begin, j - patch.x.begin);
      const LaneInt<T>* argmax = all_argmax.at(i - patch.y.begin, j - patch.x.begin);
      if (ROI_OPS_RARELY(pooling.is(BinKind::Rotated))) {
        const RotatedBin<T> bin(pooling, taps.rotated(), i, j,
                                {positions_reaching<T>(tile.pixels.y), positions_reaching<T>(tile.pixels.x)});
        scatter_rotated_bin(gradient, bin, lanes, tile);
      } else if (ROI_OPS_RARELY(taps.streamed())) {
        scatter_streamed_bin(pooling, box, offset_class, i, j, gradient, lanes, tile);
      } else if (pooling.averages()) {
        scatter_average(gradient, taps.y(i, j), taps.x(i, j), lanes, tile);
      } else if (!has_whole_pixels(pooling.sampling.kind)) {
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
  // A patch then holds whole rows of bins, whatever the tile.
  const int row_bins = slice.section.bins.x.size();
  const bool by_rows = pooling.averages() && !pooling.is(BinKind::Deformable) && !pooling.is(BinKind::Rotated) &&
                       row_bins > 1 && row_bins <= select::kMaxBinsCountedTogether &&
                       fits_table(pooling, box, {1, row_bins});
  for_each_patch(bins, patches.size(), [&](PerAxis<Range> patch) {
    const int rows = patch.y.size();
    const int columns = patch.x.size();
    const auto gradient = channels_last_block(values, columns, lanes);
    const auto argmax = channels_last_block(numbers, columns, lanes);
    copy_block(bins_block<S>(pooling.pooled, box.row, slice, patch), gradient, rows, columns, channels);
    if (!pooling.averages()) {
      copy_block(bins_block<int32_t>(pooling.argmax, box.row, slice, patch), argmax, rows, columns, channels);
    }
    by_rows ? scatter_rows(patches.of(patch), patch, gradient, tile, workspace.columns)
            : scatter_patch(pooling, box, slice.section.offset_class, patches.of(patch), patch, gradient, argmax, tile);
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

// `rows_reached` has an entry for each of the sorted boxes.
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
    workspace.counts.assign(area + kCountsAtOnce, 0);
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
void scatter_all(const Pooling& pooling, const select::CpuBackwardPlan& plan) {
  SortedBoxes<T> sorted(pooling);
  sorted.cache_taps();
  std::vector<Range> rows_reached(pooling.boxes.count);
  for (int place = 0; place < pooling.boxes.count; ++place) {
    const Box<T> box = sorted.box(place);
    rows_reached[place] = box.pooled() ? pixels_reached(pooling, box).y : Range{0, 0};
  }
  MapTasks of_maps[kMaxMaps];
  int64_t tasks = 0;
  for (int map = 0; map < pooling.map_count; ++map) {
    const auto [slice_width, tile_size] = plan.maps[map];
    const PerAxis<int> size = pooling.maps[map].size;
    of_maps[map] = {tasks,
                    select::slice_count(pooling, slice_width),
                    {ceil_div(size.y, tile_size.y), ceil_div(size.x, tile_size.x)}};
    tasks += of_maps[map].slices * of_maps[map].tiles_per_image() * pooling.images;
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
    while (task < of_maps[map].first) {
      --map;
    }
    const MapTasks& own = of_maps[map];
    const select::CpuMapTiling& tiling = plan.maps[map];
    const int64_t index = task - own.first;
    const int64_t tile = index % own.tiles_per_image();
    const int64_t layer = index / own.tiles_per_image();
    const auto pixels_along = [&](Dim dim, int64_t number) {
      const int first = static_cast<int>(number) * along(dim, tiling.tile_size);
      return Range{first, std::min(first + along(dim, tiling.tile_size), along(dim, pooling.maps[map].size))};
    };
    compute_tile<S>(pooling, sorted, rows_reached.data(), sorted.group(map, static_cast<int>(layer / own.slices)),
                    slice_at(pooling, tiling.slice_width, layer % own.slices),
                    {pixels_along(Dim::Y, tile / own.tiles.x), pixels_along(Dim::X, tile % own.tiles.x)}, workspace);
  });
}

}  // namespace

void pool_backward(const Pooling& pooling, const select::CpuBackwardPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    const auto scatter_batch = [&](const Pooling& batch) { scatter_all<S>(batch, plan); };
    plan.writes == select::CpuWrites::CopiedTiles
        ? through_contiguous_copy<S>(pooling, plan.copy_channels, /*reads=*/false, scatter_batch)
        : scatter_batch(pooling);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
