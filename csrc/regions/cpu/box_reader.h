// Hands each box the pixels of its map with their channels together, a slice of channels at a time.
#pragma once

#include <c10/util/FunctionRef.h>

#include "core/cpu/memory.h"
#include "regions/cpu/box_pairs.h"
#include "regions/cpu/patches.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Of one thread.
template <class T>
struct BoxWorkspace {
  BoxTaps<T> taps;
  PerAxis<AxisPairs<T>> pairs;
  Scratch pooled;
  Scratch argmax;
  std::vector<double> totals;
};

template <class S, class T = Compute<S>>
struct BoxVisit {
  const Pooling& pooling;  // the call, or a batch of its channels
  const SortedBoxes<T>& sorted;
  int place;  // the box's index in `sorted`
  const Box<T>& box;
  const Slice& slice;
  Block<const S> map;  // a whole vector can be read at each pixel, unless the plan is Gathered
  BoxWorkspace<T>& workspace;

  int lanes() const { return std::max(slice.channels.size(), kLanes<T>); }
};

enum class Pass : int8_t {
  Forward,     // reads only the pixels that have weight
  Derivative,  // also reads the pixels that samples move towards
};

template <class S>
void visit_boxes(const Pooling& pooling, const select::CpuReadPlan& plan, Pass pass,
                 c10::function_ref<void(const BoxVisit<S>&)> visit);

// Calls body(patch, values, argmax) for patches of the slice's bins. The last two are buffers for those bins, with at
// least a vector for each. An argmax that is given has been copied into its buffer.
template <class S, class T, class Body>
ROI_OPS_INLINE void through_bin_buffers(const BoxVisit<S, T>& visit, PerAxis<int> size, const Body& body) {
  const int64_t count = int64_t{size.y} * size.x * visit.lanes();
  T* values = visit.workspace.pooled.template reserve<T>(count);
  auto* numbers = visit.workspace.argmax.template reserve<LaneInt<T>>(count);
  for_each_patch(visit.slice.section.bins, size, [&](PerAxis<Range> patch) C10_ALWAYS_INLINE_ATTRIBUTE {
    const auto argmax = channels_last_block(numbers, patch.x.size(), visit.lanes());
    if (visit.pooling.sampling.reduction == Reduction::GivenArgmax) {
      copy_block(bins_block<int32_t>(visit.pooling.argmax, visit.box.row, visit.slice, patch), argmax, patch.y.size(),
                 patch.x.size(), visit.slice.channels.size());
    }
    body(patch, channels_last_block(values, patch.x.size(), visit.lanes()), argmax);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
