// The gradient of the feature maps on the CPU. A task adds up the boxes that reach its tile, in the compute type and
// with channels together, and writes the tile out once.
#include <optional>

#include "regions/cpu/backward/argmax.h"
#include "regions/cpu/backward/bins.h"
#include "regions/cpu/backward/prefetch.h"
#include "regions/cpu/backward/tile_buffer.h"
#include "regions/cpu/backward/tiles.h"
#include "regions/cpu/contiguous_copy.h"
#include "regions/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class T>
struct TileWorkspace {
  BoxTaps<T> taps;
  Scratch gradient;
  Scratch argmax;
  TileBuffer<T> tile;
  TileColumns<T> columns;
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
C10_NOINLINE void scatter_rows(const BoxTaps<T>& taps, PerAxis<Range> patch, Block<T> gradients, int lanes,
                               TileAccumulator<T> tile, TileColumns<T>& columns) {
  const Taps<T>* x = &taps.x(patch.y.begin, patch.x.begin);
  columns.build({x, x + patch.x.size()}, tile.pixels.x, tile.sums.column_stride);
  for (int i = 0; i < patch.y.size(); ++i) {
    scatter_row(gradients.at(i, 0), gradients.column_stride, taps.y(patch.y.begin + i, patch.x.begin), x, columns,
                lanes, tile);
  }
}

template <class T>
C10_NOINLINE void scatter_patch(const Pooling& pooling, const Box<T>& box, int offset_class, const BoxTaps<T>& taps,
                                PerAxis<Range> patch, Block<T> gradients, Block<LaneInt<T>> all_argmax, int lanes,
                                TileAccumulator<T> tile) {
  for (int i = patch.y.begin; i < patch.y.end; ++i) {
    for (int j = patch.x.begin; j < patch.x.end; ++j) {
      const T* gradient = gradients.at(i - patch.y.begin, j - patch.x.begin);
      const LaneInt<T>* argmax = all_argmax.at(i - patch.y.begin, j - patch.x.begin);
      if (ROI_OPS_RARELY(taps.rotated().has_lists())) {
        scatter_listed_bin(gradient, taps.rotated(), i, j, lanes, tile);
      } else if (ROI_OPS_RARELY(pooling.is(BinKind::Rotated))) {
        const RotatedBin<T> bin(pooling, taps.rotated().box(), i, j,
                                {positions_reaching<T>(tile.pixels.y), positions_reaching<T>(tile.pixels.x)});
        scatter_rotated_bin(gradient, bin, lanes, tile);
      } else if (ROI_OPS_RARELY(taps.streamed())) {
        scatter_streamed_bin(pooling, box, offset_class, i, j, gradient, lanes, tile);
      } else if (pooling.averages()) {
        scatter_average(gradient, taps.y(i, j), taps.x(i, j), lanes, tile);
      } else if (has_whole_pixels(pooling.sampling.kind)) {
        scatter_to_pixels(gradient, argmax, {taps.y(i, j).on_map, taps.x(i, j).on_map}, pooling.maps[0].size.x, lanes,
                          tile);
      } else {
        scatter_argmax(gradient, argmax, taps.y(i, j), taps.x(i, j), lanes, tile);
      }
    }
  }
}

// The choice moves the ends of blocks, and so must not depend on the tile. A patch then holds whole rows of bins.
template <class T>
bool goes_by_rows(const Pooling& pooling, const Box<T>& box, int row_bins) {
  if (row_bins == 1 || !pooling.averages() || pooling.is(BinKind::Deformable) || pooling.is(BinKind::Rotated)) {
    return false;
  }
  const PerAxis<double> taps = taps_per_bin(pooling, box);
  const double bin = std::fabs(pooling.is(BinKind::Volume) ? box_3d(pooling, box).x.bin : box.axes.x.bin);
  const int most_lanes =
      select::tile_lanes(pooling, std::min(pooling.class_channels(), select::kWidestSlice), kLanes<T>);
  const double bins_on_pixel = std::min<double>(row_bins, 3 / bin + 2);
  return bins_on_pixel <= select::kMaxBinsCountedTogether && bin <= select::kMaxPixelsPerCountedTap * taps.x &&
         row_bins * most_lanes <= select::kMaxPatchValues &&
         table_bytes<T>(pooling, taps, {1, row_bins}) <= select::kMaxTableBytes;
}

// This choice too must not depend on the tile.
template <class T>
bool goes_by_samples(const Pooling& pooling, const Box<T>& box) {
  const auto is_sparse = [](const Axis<T>& axis) {
    return std::fabs(axis.bin) > select::kSparseSampleStep * axis.samples;
  };
  return pooling.is(BinKind::Upright) && pooling.averages() && pooling.class_channels() <= select::kMaxSparseChannels &&
         is_sparse(box.axes.y) && is_sparse(box.axes.x);
}

template <class S, class T>
void scatter_box(const Pooling& pooling, const SortedBoxes<T>& sorted, int place, const Slice& slice,
                 TileAccumulator<T> tile, TileWorkspace<T>& workspace) {
  const Box<T> box = sorted.box(place);
  if (pooling.is(BinKind::Upright) && lies_in_gap(pooling, box, Dim::Y, tile.pixels.y)) {
    return;
  }
  PerAxis<Range> bins = bins_reaching(pooling, box, slice.section.bins, tile.pixels);
  if (bins.y.empty() || bins.x.empty()) {
    return;
  }
  if (tile.pixels.x.size() == pooling.maps[box.map].size.x) {
    bins.x = slice.section.bins.x;  // whole rows are copied faster
  }
  const int channels = slice.channels.size();
  const int lanes = select::tile_lanes(pooling, channels, kLanes<T>);
  std::optional<PatchTaps<T>> tables;
  if (!goes_by_samples(pooling, box)) {
    tables.emplace(pooling, sorted, place, box, slice.section, bins, lanes, workspace.taps);
  }
  const PerAxis<int> size = tables ? tables->size() : patch_size(bins, lanes);
  const int64_t count = int64_t{size.y} * size.x * lanes;
  T* values = workspace.gradient.template reserve<T>(count);
  auto* numbers = workspace.argmax.template reserve<LaneInt<T>>(count);
  if (lanes > channels) {
    std::fill_n(values, count, T(0));  // leftovers could be denormal, and slow
  }
  const bool in_place = holds_vectors<T, S>(pooling.pooled, slice, lanes);
  const bool argmax_in_place = !pooling.averages() && holds_vectors<LaneInt<T>, int32_t>(pooling.argmax, slice, lanes);
  const bool by_rows = tables && goes_by_rows(pooling, box, slice.section.bins.x.size());
  for_each_patch(bins, size, [&](PerAxis<Range> patch) {
    const int rows = patch.y.size();
    const int columns = patch.x.size();
    const Block<T> gradient =
        in_place ? bins_block<T>(pooling.pooled, box.row, slice, patch) : channels_last_block(values, columns, lanes);
    const auto argmax = argmax_in_place ? bins_block<LaneInt<T>>(pooling.argmax, box.row, slice, patch)
                                        : channels_last_block(numbers, columns, lanes);
    if (in_place) {
      prefetch_patch(gradient, rows, columns, lanes);
    } else {
      with_pooled_type<S>(pooling, [&](auto type) {
        copy_block(bins_block<decltype(type)>(pooling.pooled, box.row, slice, patch), gradient, rows, columns,
                   channels);
      });
    }
    if (!pooling.averages() && !argmax_in_place) {
      copy_block(bins_block<int32_t>(pooling.argmax, box.row, slice, patch), argmax, rows, columns, channels);
    }
    if (!tables) {
      return scatter_samples(pooling, box, patch, gradient, lanes, tile);
    }
    const BoxTaps<T>& taps = tables->of(patch);
    by_rows ? scatter_rows(taps, patch, gradient, lanes, tile, workspace.columns)
            : scatter_patch(pooling, box, slice.section.offset_class, taps, patch, gradient, argmax, lanes, tile);
  });
}

// Counts take half as long to clear as one channel, so a few small boxes clear only their own lines.
template <class T>
void clear_counts(const Pooling& pooling, const SortedBoxes<T>& sorted, const Tile& tile, TileBuffer<T>& buffer) {
  int64_t lines = 0;
  tile.for_each_box(sorted, [&](int place) { lines += (sorted.reach(place) & tile.band).size(); });
  if (2 * lines > tile.band.size()) {
    return buffer.clear_counts(tile.size());
  }
  const bool of_rows = select::band_axis(pooling.maps[tile.group.map].size) == Dim::Y;
  tile.for_each_box(sorted, [&](int place) {
    const Range reach = sorted.reach(place) & tile.band;
    PerAxis<Range> part = {{0, tile.size().y}, {0, tile.size().x}};
    (of_rows ? part.y : part.x) = {reach.begin - tile.band.begin, reach.end - tile.band.begin};
    buffer.clear_counts(tile.size(), part);
  });
}

template <class S, class T>
void compute_tile(const Pooling& pooling, const SortedBoxes<T>& sorted, const Tile& tile, TileWorkspace<T>& workspace) {
  const int channels = tile.slice.channels.size();
  const int lanes = select::tile_lanes(pooling, channels, kLanes<T>);
  const Block<S> result = tile.gradient<S>(pooling);
  const auto sum_into = [&](Block<T> sums) {
    PixelTotals<T> totals(lanes);
    const TileAccumulator<T> accumulator = {tile.pixels, sums, workspace.tile.counts(tile.size()), &totals};
    size_t index = 0;
    tile.for_each_box(sorted, [&](int place) {
      prefetch_later_box<S>(pooling, sorted, tile, place, index++);
      scatter_box<S>(pooling, sorted, place, tile.slice, accumulator, workspace);
    });
    totals.finish();
  };
  if constexpr (std::is_same_v<S, T>) {
    if ((result.channel_stride == 1 || channels == 1) && lanes == channels) {
      fill_zeros(result, tile.size(), channels);
      sum_into(result);
      clear_counts(pooling, sorted, tile, workspace.tile);
      return;
    }
  }
  sum_into(workspace.tile.sums(tile.size(), lanes));
  workspace.tile.move_to(result, tile.size(), channels);
}

template <class S, class T = Compute<S>>
void scatter_all(const Pooling& pooling, const select::CpuBackwardPlan& plan) {
  SortedBoxes<T> sorted(pooling);
  sorted.cache_taps();
  for_each_tile<TileWorkspace<T>>(pooling, plan, sorted, [&](const Tile& tile, TileWorkspace<T>& workspace) {
    compute_tile<S>(pooling, sorted, tile, workspace);
  });
}

}  // namespace

void pool_backward(const Pooling& pooling, const select::CpuBackwardPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    switch (plan.writes) {
      case select::CpuWrites::Argmax:
        return scatter_by_argmax<S>(pooling, plan);
      case select::CpuWrites::CopiedTiles:
        return through_contiguous_copy<S>(pooling, /*reads=*/false,
                                          [&](const Pooling& copy) { scatter_all<S>(copy, plan); });
      default:
        return scatter_all<S>(pooling, plan);
    }
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
