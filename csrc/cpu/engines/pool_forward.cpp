// Pooling on the CPU. Vectors run across channels, because all channels of a bin share its taps.
#include "cpu/engines/box_reader.h"
#include "cpu/engines/pool_bin.h"
#include "cpu/engines/table.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class S, class T>
ROI_OPS_INLINE void pool_bin(const Pooling& pooling, const BoxTaps<T>& taps, Block<const S> map, int i, int j,
                             int lanes, T* pooled, LaneInt<T>* winners) {
  const Sampling& sampling = pooling.sampling;
  if (ROI_OPS_RARELY(sampling.form == BoxForm::Turned)) {
    average_turned_bin(map, TurnedBin<T>(pooling, taps.turned(), i, j), lanes, pooled);
    return;
  }
  const Taps<T>& y = taps.y(i, j);
  const Taps<T>& x = taps.x(i, j);
  const bool given = sampling.reduction == Reduction::Select;
  if (sampling.reduction == Reduction::Average) {
    average_bin(map, y, x, lanes, pooled);
  } else if (sampling.has_runs()) {
    const int width = pooling.maps[0].size.x;
    given ? max_of_pixels<true>(map, width, y, x, lanes, pooled, winners)
          : max_of_pixels<false>(map, width, y, x, lanes, pooled, winners);
  } else {
    given ? select_bin(map, y, x, lanes, pooled, winners) : max_bin(map, y, x, lanes, pooled, winners);
  }
}

template <class S, class T>
void pool_box(const BoxVisit<S, T>& visit) {
  const Pooling& pooling = visit.pooling;
  const Slice& slice = visit.slice;
  const BoxTaps<T>& taps = visit.plan.taps(visit.box, slice.section, visit.workspace.taps);
  const Block<const S> map = visit.map;
  const Range columns = slice.section.bins.x;
  const int channels = slice.channels.size();
  const int lanes = std::max(channels, kLanes<T>);
  through_bin_buffers(visit, [&](int top, int rows, Block<T> pooled, Block<LaneInt<T>> winners) {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns.size(); ++j) {
        pool_bin(pooling, taps, map, top + i, columns.begin + j, lanes, pooled.at(i, j), winners.at(i, j));
      }
    }
    copy_block(pooled, bins_block<S>(pooling.pooled, visit.box.row, slice, top), rows, columns.size(), channels);
    if (pooling.sampling.reduction == Reduction::Max) {
      copy_block(winners, bins_block<int32_t>(pooling.winners, visit.box.row, slice, top), rows, columns.size(),
                 channels);
    }
  });
}

}  // namespace

void pool_forward(const Pooling& pooling, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    visit_boxes<S>(pooling, SliceOrder::Any, [](const BoxVisit<S>& visit) { pool_box(visit); });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
