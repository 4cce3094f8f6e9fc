// How the backward pass is shared out. A task owns a tile of one image's gradient, for one slice of channels. No two
// tasks share an element, and each takes its boxes in their sorted order, so any number of threads gives the same bits.
#pragma once

#include "cpu/common/patches.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

struct Tile {
  Group group;
  Slice slice;
  PerAxis<Range> pixels;
  Range band;  // its rows or its columns, by select::band_axis

  PerAxis<int> size() const { return {pixels.y.size(), pixels.x.size()}; }

  template <class S>
  Block<S> gradient(const Pooling& pooling) const {
    return map_block<S>(pooling, group.map, group.image, slice).from(pixels.y.begin, pixels.x.begin);
  }
};

// Calls body(tile, state), where each thread has a State of its own.
template <class State, class T, class Body>
void for_each_tile(const Pooling& pooling, const select::CpuBackwardPlan& plan, const SortedBoxes<T>& sorted,
                   const Body& body) {
  struct MapTasks {
    int64_t first;
    int64_t slices;
    int lines;  // of a tile
    int tiles;  // of an image
  };
  MapTasks of_maps[kMaxMaps];
  int64_t tasks = 0;
  for (int map = 0; map < pooling.map_count; ++map) {
    const PerAxis<int> size = pooling.maps[map].size;
    const int lines = select::tile_lines(plan.maps[map], sorted.mean_reach(map));
    of_maps[map] = {tasks, select::slice_count(pooling, plan.maps[map].slice_width), lines,
                    ceil_div(along(select::band_axis(size), size), lines)};
    tasks += of_maps[map].slices * of_maps[map].tiles * pooling.images;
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
    const int64_t layer = (task - own.first) / own.tiles;
    const int first = static_cast<int>((task - own.first) % own.tiles) * own.lines;
    const PerAxis<int> size = pooling.maps[map].size;
    PerAxis<Range> pixels = {{0, size.y}, {0, size.x}};
    Range& band = select::band_axis(size) == Dim::Y ? pixels.y : pixels.x;
    band = band & Range{first, first + own.lines};
    body(Tile{sorted.group(map, static_cast<int>(layer / own.slices)),
              slice_at(pooling, plan.maps[map].slice_width, layer % own.slices), pixels, band},
         state);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
