// Maps whose channels lie together are read in place, with threads over boxes. For any other layout a task packs one
// slice of channels of one image into a panel, only where boxes read it, and visits all of that image's boxes while it
// is in cache.
#include "cpu/engines/box_reader.h"

#include "cpu/engines/planar.h"
#include "geometry/reach.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class S>
using Visitor = c10::function_ref<void(const BoxVisit<S>&)>;

template <class T>
struct PanelWorkspace {
  BoxWorkspace<T> box;
  Scratch panel;
  std::vector<uint8_t> cells;
};

template <class S>
Block<const S> read_only(Block<S> block) {
  return {block.data, block.row_stride, block.column_stride, block.channel_stride};
}

template <class S, class T>
void visit_in_place(const Pooling& pooling, const PoolPlan<T>& plan, Visitor<S> visit) {
  // There is one plane, so the slices of a box are its classes, which share no result.
  const int64_t slices = pooling.sections();
  run_tasks<BoxWorkspace<T>>(pooling.boxes.count * slices, [&](int64_t task, BoxWorkspace<T>& workspace) {
    const Box<T>& box = plan.boxes()[task / slices];
    const Slice slice = slice_at(pooling, pooling.class_channels(), task % slices);
    visit({pooling, plan, box, slice, map_block<const S>(pooling, box.map, box.image, slice), workspace});
  });
}

// A cell is a run of pixels in one row that is packed as a whole.
constexpr int kCellWidth = kSquare;

template <class T>
void mark_cells(const Taps<T>& y, const Taps<T>& x, int64_t row_cells, uint8_t* cells) {
  int previous = -1;
  for (int v = 0; v < x.count; ++v) {
    const int cell = x.taps[v].pixel / kCellWidth;
    for (int u = 0; cell != previous && u < y.count; ++u) {
      cells[y.taps[u].pixel * row_cells + cell] = 1;
    }
    previous = cell;
  }
}

void mark_area(PerAxis<Range> pixels, int64_t row_cells, uint8_t* cells) {
  for (int y = pixels.y.begin; y < pixels.y.end; ++y) {
    std::fill(cells + y * row_cells + pixels.x.begin / kCellWidth,
              cells + y * row_cells + ceil_div(pixels.x.end, kCellWidth), 1);
  }
}

// Flags the cells that the group's boxes read; all of them where finding out would cost more than it saves.
template <class T>
void find_cells(const Pooling& pooling, const PoolPlan<T>& plan, const Group<T>& group, const Section& section,
                PanelWorkspace<T>& workspace) {
  const PerAxis<int> size = pooling.maps[group.map].size;
  const int64_t row_cells = ceil_div(size.x, kCellWidth);
  const int64_t bins = static_cast<int64_t>(group.boxes.size()) * section.bins.y.size() * section.bins.x.size();
  const bool crowded = bins > row_cells * size.y / 2;
  workspace.cells.assign(row_cells * size.y, crowded);
  if (crowded) {
    return;
  }
  for (const Box<T>& box : group.boxes) {
    if (pooling.sampling.form == BoxForm::Turned) {
      mark_area(box.pooled() ? pixels_reached(pooling, box) : PerAxis<Range>{}, row_cells, workspace.cells.data());
      continue;
    }
    const BoxTaps<T>& taps = plan.taps(box, section, workspace.box.taps);
    for (int i = section.bins.y.begin; i < section.bins.y.end; ++i) {
      for (int j = section.bins.x.begin; j < section.bins.x.end; ++j) {
        mark_cells(taps.y(i, j), taps.x(i, j), row_cells, workspace.cells.data());
      }
    }
  }
}

template <class S>
void pack_row(Block<S> map, Block<S> panel, int row, int width, int channels, const uint8_t* cells) {
  const uint8_t* end = cells + ceil_div(width, kCellWidth);
  for (const uint8_t* run = std::find(cells, end, 1); run != end;) {
    const uint8_t* run_end = std::find(run, end, 0);
    const int64_t right = std::min<int64_t>((run_end - cells) * kCellWidth, width);
    const int64_t left = std::clamp<int64_t>(right - kCellWidth, 0, (run - cells) * kCellWidth);
    copy_matrix(map.from(row, left).line(0), panel.from(row, left).line(0), right - left, channels);
    run = std::find(run_end, end, 1);
  }
}

// Spreads over threads by itself when it is not called from one.
template <class S, class T>
void visit_through_panel(const Pooling& pooling, const PoolPlan<T>& plan, const Group<T>& group, const Slice& slice,
                         Visitor<S> visit, PanelWorkspace<T>& workspace) {
  if (slice.section.bins.y.empty() || slice.section.bins.x.empty()) {
    return;
  }
  const PerAxis<int> size = pooling.maps[group.map].size;
  const int channels = slice.channels.size();
  // With few channels a vector runs on into the next pixels; those lanes are dropped.
  const int64_t values = int64_t{size.y} * size.x * channels + kLanes<T>;
  const Block<S> panel = interleaved_block(workspace.panel.template reserve<S>(values), size.x, channels);
  if (pooling.images > 0) {
    find_cells(pooling, plan, group, slice.section, workspace);
    const Block<S> map = map_block<S>(pooling, group.map, group.image, slice);
    const int64_t row_cells = ceil_div(size.x, kCellWidth);
    parallel_for(size.y, 16, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        pack_row(map, panel, static_cast<int>(row), size.x, channels, workspace.cells.data() + row * row_cells);
      }
    });
  }
  run_tasks<BoxWorkspace<T>>(static_cast<int64_t>(group.boxes.size()), [&](int64_t k, BoxWorkspace<T>& box_workspace) {
    visit({pooling, plan, group.boxes[k], slice, read_only(panel), box_workspace});
  });
}

template <class S, class T>
void visit_through_panels(const Pooling& pooling, PoolPlan<T>& plan, SliceOrder order, Visitor<S> visit) {
  std::vector<Group<T>> groups;
  for (size_t k = 0; k < plan.boxes().size(); k += groups.back().boxes.size()) {
    groups.push_back(plan.group(plan.boxes()[k].map, plan.boxes()[k].image));
  }
  // Wide slices share the work on taps among more channels; narrow ones keep many threads busy on less memory.
  const bool plenty = slice_count(pooling, 32) * pooling.images >= 4 * available_threads();
  const int width = plenty || order == SliceOrder::Fixed ? 32 : 16;
  const int64_t slices = slice_count(pooling, width);
  if (slices > pooling.sections()) {
    plan.remember_taps();
  }
  const int64_t together = order == SliceOrder::Fixed ? slices : 1;
  const auto run = [&](int64_t task, PanelWorkspace<T>& workspace) {
    for (int64_t k = task * together; k < (task + 1) * together; ++k) {
      visit_through_panel(pooling, plan, groups[k / slices], slice_at(pooling, width, k % slices), visit, workspace);
    }
  };
  const int64_t tasks = static_cast<int64_t>(groups.size()) * slices / together;
  if (tasks >= 2 * available_threads()) {
    run_tasks<PanelWorkspace<T>>(tasks, run);
    return;
  }
  PanelWorkspace<T> workspace;
  for (int64_t task = 0; task < tasks; ++task) {
    run(task, workspace);
  }
}

template <class S, class T = Compute<S>>
void visit_all(const Pooling& pooling, SliceOrder order, Visitor<S> visit) {
  PoolPlan<T> plan(pooling);
  const bool interleaved = std::all_of(pooling.maps, pooling.maps + pooling.map_count,
                                       [&](const Map& map) { return map.pixels.channel * pooling.planes() == 1; });
  if (interleaved && pooling.class_channels() >= kLanes<T>) {
    visit_in_place(pooling, plan, visit);
  } else {
    visit_through_panels(pooling, plan, order, visit);
  }
}

}  // namespace

template <class S>
void visit_boxes(const Pooling& pooling, SliceOrder order, Visitor<S> visit) {
  const auto visit_batch = [&](const Pooling& batch) { visit_all<S>(batch, order, visit); };
  // A few boxes read too little of the map to repay a copy.
  const bool copies = wants_planar_copy(pooling) && 64 * pooling.pooled_elements() >= pooling.map_elements();
  copies ? through_planar_copy<S>(pooling, /*reads=*/true, visit_batch) : visit_batch(pooling);
}

template void visit_boxes<float>(const Pooling&, SliceOrder, Visitor<float>);
template void visit_boxes<double>(const Pooling&, SliceOrder, Visitor<double>);
template void visit_boxes<c10::Half>(const Pooling&, SliceOrder, Visitor<c10::Half>);
template void visit_boxes<c10::BFloat16>(const Pooling&, SliceOrder, Visitor<c10::BFloat16>);

}  // namespace roi_ops::cpu::CPU_CAPABILITY
