// How the backward pass is shared out. A task owns a band of one image's gradient, for one slice of channels. No two
// tasks share an element, and each takes its boxes in their sorted order, so any number of threads gives the same bits.
#pragma once

#include <vector>

#include "regions/cpu/patches.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

struct Tile {
  Group group;
  Slice slice;
  PerAxis<Range> pixels;
  Range band;                                // its rows or its columns, by select::band_axis
  const std::vector<int>* places = nullptr;  // of its boxes, if they were listed

  PerAxis<int> size() const { return {pixels.y.size(), pixels.x.size()}; }

  template <class S>
  Block<S> gradient(const Pooling& pooling) const {
    return map_block<S>(pooling, group.map, group.image, slice).from(pixels.y.begin, pixels.x.begin);
  }

  // The same tile on other rows or columns.
  Tile on_band(Dim axis, Range lines) const {
    Tile tile = *this;
    tile.band = (axis == Dim::Y ? tile.pixels.y : tile.pixels.x) = lines;
    return tile;
  }

  // Calls visit(place), in order, for the boxes that may add to the tile.
  template <class T, class Visit>
  void for_each_box(const SortedBoxes<T>& sorted, const Visit& visit) const {
    if (places == nullptr) {
      return sorted.for_each_reaching(group, band, visit);
    }
    for (const int place : *places) {
      visit(place);
    }
  }
};

using TileLists = std::vector<std::vector<int>>;

// The places of the boxes with samples on each tile of a band. None if they would take much memory beside its sums.
template <class T>
TileLists list_boxes(const Pooling& pooling, const SortedBoxes<T>& sorted, const Tile& whole, Dim axis, int lines) {
  constexpr int kPixelsPerEntry = 4;
  int64_t room = int64_t{whole.size().y} * whole.size().x / kPixelsPerEntry;
  TileLists lists(ceil_div(whole.band.size(), lines));
  whole.for_each_box(sorted, [&](int place) {
    const Box<T> box = sorted.box(place);
    Range rest = after_gap(pooling, box, axis, sorted.reach(place) & whole.band);
    while (!rest.empty() && --room >= 0) {
      const int tile = (rest.begin - whole.band.begin) / lines;
      lists[tile].push_back(place);
      rest = after_gap(pooling, box, axis, {whole.band.begin + (tile + 1) * lines, rest.end});
    }
  });
  if (room < 0) {
    return {};
  }
  return lists;
}

// Calls body(tile) for the tiles of a band, or for the band as one tile.
template <class T>
void split_into_tiles(const Pooling& pooling, const SortedBoxes<T>& sorted, const Tile& whole, Dim axis, int lines,
                      c10::function_ref<void(const Tile&)> body) {
  const auto lists = whole.band.size() > lines ? list_boxes(pooling, sorted, whole, axis, lines) : TileLists{};
  if (lists.empty()) {
    return body(whole);
  }
  int first = whole.band.begin;
  for (const std::vector<int>& places : lists) {
    Tile tile = whole.on_band(axis, whole.band & Range{first, first + lines});
    tile.places = &places;
    body(tile);
    first += lines;
  }
}

// Calls body(tile, state), where each thread has a State of its own.
template <class State, class T, class Body>
void for_each_tile(const Pooling& pooling, const select::CpuBackwardPlan& plan, const SortedBoxes<T>& sorted,
                   const Body& body) {
  struct MapTasks {
    int64_t first;
    int64_t slices;
    select::CpuTileLines lines;
    int bands;  // of an image
  };
  MapTasks of_maps[kMaxMaps];
  int64_t tasks = 0;
  for (int map = 0; map < pooling.map_count; ++map) {
    const PerAxis<int> size = pooling.maps[map].size;
    const select::CpuTileLines lines = select::tile_lines(plan.maps[map], sorted.mean_reach(map));
    of_maps[map] = {tasks, select::slice_count(pooling, plan.maps[map].slice_width), lines,
                    ceil_div(along(select::band_axis(size), size), lines.task)};
    tasks += of_maps[map].slices * of_maps[map].bands * pooling.images;
  }
  // Threads work far apart, or they would queue for the same fresh page.
  const int64_t threads = available_threads();
  const int64_t share = ceil_div(tasks, threads);
  run_tasks<State>(share * threads, [&](int64_t turn, State& state) {
    const int64_t task = turn % threads * share + turn / threads;
    if (task >= tasks) {
      return;
    }
    int map = pooling.map_count - 1;
    while (task < of_maps[map].first) {
      --map;
    }
    const MapTasks& own = of_maps[map];
    const int64_t layer = (task - own.first) / own.bands;
    const int first = static_cast<int>((task - own.first) % own.bands) * own.lines.task;
    const PerAxis<int> size = pooling.maps[map].size;
    const Dim axis = select::band_axis(size);
    const Tile image = {sorted.group(map, static_cast<int>(layer / own.slices)),
                        slice_at(pooling, plan.maps[map].slice_width, layer % own.slices),
                        {{0, size.y}, {0, size.x}},
                        {0, along(axis, size)}};
    split_into_tiles(pooling, sorted, image.on_band(axis, image.band & Range{first, first + own.lines.task}), axis,
                     own.lines.tile, [&](const Tile& tile) { body(tile, state); });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
