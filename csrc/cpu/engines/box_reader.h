// Hands each box the pixels of its map with their channels together, a slice of channels at a time.
#pragma once

#include <c10/util/FunctionRef.h>

#include "cpu/engines/box_pairs.h"
#include "cpu/engines/pool_plan.h"
#include "cpu/memory.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Of one thread.
template <class T>
struct BoxWorkspace {
  BoxTaps<T> taps;
  PerAxis<AxisPairs<T>> pairs;
  Scratch pooled;
  Scratch winners;
};

template <class S, class T = Compute<S>>
struct BoxVisit {
  const Pooling& pooling;  // the call, or a batch of its channels
  const PoolPlan<T>& plan;
  const Box<T>& box;
  const Slice& slice;
  Block<const S> map;  // a whole vector can be read at each pixel
  BoxWorkspace<T>& workspace;
};

enum class SliceOrder : int8_t {
  Any,
  Fixed,  // a box meets the same slices, one after the other, for any number of threads
};

template <class S>
void visit_boxes(const Pooling& pooling, SliceOrder order, c10::function_ref<void(const BoxVisit<S>&)> visit);

// Calls body(top, rows, values, winners) for a few rows of the slice's bins at a time. The last two are buffers for
// those bins, with at least a vector for each. Winners that are given have been read into theirs.
template <class S, class T, class Body>
ROI_OPS_INLINE void through_bin_buffers(const BoxVisit<S, T>& visit, const Body& body) {
  const PerAxis<Range> bins = visit.slice.section.bins;
  const int channels = visit.slice.channels.size();
  const int lanes = std::max(channels, kLanes<T>);
  const int columns = bins.x.size();
  const int step = std::min(rows_per_buffer(columns, lanes), bins.y.size());
  const int64_t count = int64_t{step} * columns * lanes;
  const auto values = interleaved_block(visit.workspace.pooled.template reserve<T>(count), columns, lanes);
  const auto winners = interleaved_block(visit.workspace.winners.template reserve<LaneInt<T>>(count), columns, lanes);
  for (int top = bins.y.begin; top < bins.y.end; top += step) {
    const int rows = std::min(step, bins.y.end - top);
    if (visit.pooling.sampling.reduction == Reduction::Select) {
      copy_block(bins_block<int32_t>(visit.pooling.winners, visit.box.row, visit.slice, top), winners, rows, columns,
                 channels);
    }
    body(top, rows, values, winners);
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
