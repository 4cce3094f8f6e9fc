// Maps whose channels lie together, or are gathered, are read in place with threads over boxes. Otherwise a task packs
// one slice of channels of one image into a panel, only where boxes read it, and visits all of that image's boxes while
// it is in cache.
#include "regions/cpu/box_reader.h"

#include "regions/cpu/contiguous_copy.h"
#include "regions/geometry/reach.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class S>
using Visitor = c10::function_ref<void(const BoxVisit<S>&)>;

// Flags for the cells of a map that boxes read. A cell is a run of pixels in a row, or in a few rows of a huge map.
class Cells {
 public:
  static constexpr int kWidth = kSquare;

  void reset(PerAxis<int> size, bool flag) {
    constexpr int64_t kMaxCells = 1 << 20;
    columns_ = ceil_div(size.x, kWidth);
    row_shift_ = 0;
    while ((size.y >> row_shift_) * columns_ > kMaxCells) {
      ++row_shift_;
    }
    flags_.assign((((size.y - 1) >> row_shift_) + 1) * columns_, flag);
  }

  uint8_t* row(int y) { return flags_.data() + (y >> row_shift_) * columns_; }

  template <class T>
  void mark(const Taps<T>& y, const Taps<T>& x) {
    int previous = -1;
    for (int v = 0; v < x.count; ++v) {
      const int cell = x.taps[v].pixel / kWidth;
      for (int u = 0; cell != previous && u < y.count; ++u) {
        row(y.taps[u].pixel)[cell] = 1;
      }
      previous = cell;
    }
  }

  void mark(PerAxis<Range> pixels) {
    for (int y = pixels.y.begin; y < pixels.y.end && !pixels.x.empty(); ++y) {
      std::fill(row(y) + pixels.x.begin / kWidth, row(y) + ceil_div(pixels.x.end, kWidth), 1);
    }
  }

 private:
  std::vector<uint8_t> flags_;
  int64_t columns_ = 0;
  int row_shift_ = 0;
};

template <class T>
struct PanelWorkspace {
  BoxWorkspace<T> box;
  Scratch panel;
  Cells cells;
};

template <class S>
Block<const S> read_only(Block<S> block) {
  return {block.data, block.row_stride, block.column_stride, block.channel_stride};
}

template <class S, class T>
void visit_in_place(const Pooling& pooling, const SortedBoxes<T>& sorted, int slice_width, Visitor<S> visit) {
  const int64_t slices = select::slice_count(pooling, slice_width);
  run_tasks<BoxWorkspace<T>>(pooling.boxes.count * slices, [&](int64_t task, BoxWorkspace<T>& workspace) {
    const auto place = static_cast<int>(task / slices);
    const Box<T> box = sorted.box(place);
    const Slice slice = slice_at(pooling, slice_width, task % slices);
    if (slice.has_bins()) {
      visit({pooling, sorted, place, box, slice, map_block<const S>(pooling, box.map, box.image, slice), workspace});
    }
  });
}

// Flags the cells that the group's boxes read; all of them where finding out would cost more than it saves.
template <class T>
void find_cells(const Pooling& pooling, const SortedBoxes<T>& sorted, const Group& group, const Section& section,
                Pass pass, PanelWorkspace<T>& workspace) {
  const PerAxis<int> size = pooling.maps[group.map].size;
  const int64_t bins = int64_t{group.places.size()} * section.bins.y.size() * section.bins.x.size();
  const bool packs_all = bins > int64_t{ceil_div(size.x, Cells::kWidth)} * size.y / select::kCellsPerBin;
  Cells& cells = workspace.cells;
  cells.reset(size, packs_all);
  for (int place = group.places.begin; !packs_all && place < group.places.end; ++place) {
    const Box<T> box = sorted.box(place);
    const bool by_taps = pass == Pass::Forward && !pooling.is(BinKind::Rotated);
    const BoxTaps<T>* taps = by_taps ? sorted.taps(place, box, section, section.bins, workspace.box.taps) : nullptr;
    if (taps == nullptr || taps->streamed()) {
      cells.mark(box.pooled() ? pixels_reached(pooling, box) : PerAxis<Range>{});
      continue;
    }
    for (int i = section.bins.y.begin; i < section.bins.y.end; ++i) {
      for (int j = section.bins.x.begin; j < section.bins.x.end; ++j) {
        const Taps<T>& y = taps->y(i, j);
        const Taps<T>& x = taps->x(i, j);
        has_whole_pixels(pooling.sampling.kind) ? cells.mark({y.on_map, x.on_map}) : cells.mark(y, x);
      }
    }
  }
}

template <class S>
void pack_row(Block<S> map, Block<S> panel, int row, int width, int channels, const uint8_t* cells) {
  const uint8_t* end = cells + ceil_div(width, Cells::kWidth);
  for (const uint8_t* run = std::find(cells, end, 1); run != end;) {
    const uint8_t* run_end = std::find(run, end, 0);
    const int64_t right = std::min<int64_t>((run_end - cells) * Cells::kWidth, width);
    const int64_t left = std::clamp<int64_t>(right - Cells::kWidth, 0, (run - cells) * Cells::kWidth);
    copy_matrix(map.from(row, left).line(0), panel.from(row, left).line(0), right - left, channels);
    run = std::find(run_end, end, 1);
  }
}

// Uses threads, unless it is called from one.
template <class S, class T>
void visit_through_panel(const Pooling& pooling, const SortedBoxes<T>& sorted, const Group& group, const Slice& slice,
                         Pass pass, Visitor<S> visit, PanelWorkspace<T>& workspace) {
  if (!slice.has_bins()) {
    return;
  }
  const PerAxis<int> size = pooling.maps[group.map].size;
  const int channels = slice.channels.size();
  // With few channels a vector runs on into the next pixels; those lanes are dropped.
  const int64_t values = int64_t{size.y} * size.x * channels + kLanes<T>;
  const Block<S> panel = channels_last_block(workspace.panel.template reserve<S>(values), size.x, channels);
  if (pooling.images > 0) {
    find_cells(pooling, sorted, group, slice.section, pass, workspace);
    const Block<S> map = map_block<S>(pooling, group.map, group.image, slice);
    parallel_each(size.y, 16, [&](int row) { pack_row(map, panel, row, size.x, channels, workspace.cells.row(row)); });
  }
  const auto visit_box = [&](int64_t k, BoxWorkspace<T>& box_workspace) {
    const int place = group.places.begin + static_cast<int>(k);
    visit({pooling, sorted, place, sorted.box(place), slice, read_only(panel), box_workspace});
  };
  if (available_threads() > 1) {
    return run_tasks<BoxWorkspace<T>>(group.places.size(), visit_box);
  }
  for (int k = 0; k < group.places.size(); ++k) {
    visit_box(k, workspace.box);  // a workspace for each of many tiny images would cost as much as pooling them
  }
}

template <class S, class T>
void visit_through_panels(const Pooling& pooling, const select::CpuReadPlan& plan, SortedBoxes<T>& sorted, Pass pass,
                          Visitor<S> visit) {
  std::vector<int> groups;  // the first place of each
  for (int place = 0; place < pooling.boxes.count; place = sorted.group_at(place).places.end) {
    groups.push_back(place);
  }
  const int width = plan.slice_width;
  const int64_t slices = select::slice_count(pooling, width);
  if (plan.caches_taps) {
    sorted.cache_taps();
  }
  const int64_t together = plan.slices_in_order ? slices : 1;
  const auto run = [&](int64_t task, PanelWorkspace<T>& workspace) {
    for (int64_t k = task * together; k < (task + 1) * together; ++k) {
      const Group group = sorted.group_at(groups[k / slices]);
      visit_through_panel(pooling, sorted, group, slice_at(pooling, width, k % slices), pass, visit, workspace);
    }
  };
  const int64_t tasks = static_cast<int64_t>(groups.size()) * slices / together;
  // Threads take whole panels if the boxes make enough of them. Otherwise they share each.
  if (tasks >= 2 * available_threads()) {
    run_tasks<PanelWorkspace<T>>(tasks, run);
    return;
  }
  PanelWorkspace<T> workspace;
  for (int64_t task = 0; task < tasks; ++task) {
    run(task, workspace);
  }
}

}  // namespace

template <class S>
void visit_boxes(const Pooling& pooling, const select::CpuReadPlan& plan, Pass pass, Visitor<S> visit) {
  const auto visit_all = [&](const Pooling& call) {
    SortedBoxes<Compute<S>> sorted(call);
    plan.reads == select::CpuReads::InPlace || plan.reads == select::CpuReads::Gathered
        ? visit_in_place(call, sorted, plan.slice_width, visit)
        : visit_through_panels(call, plan, sorted, pass, visit);
  };
  plan.reads == select::CpuReads::CopiedPanels ? through_contiguous_copy<S>(pooling, /*reads=*/true, visit_all)
                                               : visit_all(pooling);
}

template void visit_boxes<BoolByte>(const Pooling&, const select::CpuReadPlan&, Pass, Visitor<BoolByte>);
template void visit_boxes<uint8_t>(const Pooling&, const select::CpuReadPlan&, Pass, Visitor<uint8_t>);
template void visit_boxes<float>(const Pooling&, const select::CpuReadPlan&, Pass, Visitor<float>);
template void visit_boxes<double>(const Pooling&, const select::CpuReadPlan&, Pass, Visitor<double>);
template void visit_boxes<c10::Half>(const Pooling&, const select::CpuReadPlan&, Pass, Visitor<c10::Half>);
template void visit_boxes<c10::BFloat16>(const Pooling&, const select::CpuReadPlan&, Pass, Visitor<c10::BFloat16>);

}  // namespace roi_ops::cpu::CPU_CAPABILITY
