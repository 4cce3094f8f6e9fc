// Pooling on the CPU. Vectors run across channels, because all channels of a bin share its taps.
#include "cpu/common/box_reader.h"
#include "cpu/common/entry_points.h"
#include "cpu/forward/bins.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class T>
Taps<T> some_of(Taps<T> list, int first, int count) {
  list.taps += first;
  list.count = std::min(count, list.count - first);
  return list;
}

// An average of more taps than a float32 sum should have, as a blocked sum.
template <class S, class T>
C10_NOINLINE void average_long_bin(const BoxVisit<S, T>& visit, const BoxTaps<T>& taps, int i, int j, T* pooled) {
  const int lanes = visit.lanes();
  visit.workspace.totals.assign(lanes, 0);
  double* totals = visit.workspace.totals.data();
  const auto add = [&](const Taps<T>& y, const Taps<T>& x) {
    const int rows = kBlockTerms / std::clamp(x.count, 1, kBlockTerms);
    // Even with no taps, the scale can make the bin NaN.
    for (int u = 0; u < std::max(y.count, 1); u += rows) {
      for (int v = 0; v < std::max(x.count, 1); v += kBlockTerms) {
        average_bin(visit.map, some_of(y, u, rows), some_of(x, v, kBlockTerms), lanes, pooled);
        for (int lane = 0; lane < lanes; ++lane) {
          totals[lane] += pooled[lane];
        }
      }
    }
  };
  const PerAxis<int> size = visit.pooling.maps[visit.box.map].size;
  taps.streamed() ? stream_taps<T>(visit.pooling, visit.box, visit.slice.section.offset_class, i, j,
                                   {{0, size.y}, {0, size.x}}, add)
                  : add(taps.y(i, j), taps.x(i, j));
  std::transform(totals, totals + lanes, pooled, [](double total) { return static_cast<T>(total); });
}

template <class S, class T>
ROI_OPS_INLINE void pool_bin(const BoxVisit<S, T>& visit, const BoxTaps<T>& taps, Block<const S> map, int i, int j,
                             int lanes, T* pooled, LaneInt<T>* argmax) {
  const Pooling& pooling = visit.pooling;
  const Sampling& sampling = pooling.sampling;
  if (ROI_OPS_RARELY(sampling.kind == BinKind::Rotated)) {
    average_rotated_bin(map, RotatedBin<T>(pooling, taps.rotated(), i, j), lanes, pooled);
    return;
  }
  if (ROI_OPS_RARELY(taps.streamed())) {
    average_long_bin(visit, taps, i, j, pooled);
    return;
  }
  const Taps<T>& y = taps.y(i, j);
  const Taps<T>& x = taps.x(i, j);
  const bool given = sampling.reduction == Reduction::GivenArgmax;
  if (sampling.reduction == Reduction::Average) {
    ROI_OPS_RARELY(int64_t{y.count} * x.count > kBlockTerms) ? average_long_bin(visit, taps, i, j, pooled)
                                                             : average_bin(map, y, x, lanes, pooled);
  } else if (has_whole_pixels(sampling.kind)) {
    const int width = pooling.maps[0].size.x;
    given ? max_of_pixels<true>(map, width, y, x, lanes, pooled, argmax)
          : max_of_pixels<false>(map, width, y, x, lanes, pooled, argmax);
  } else {
    given ? select_bin(map, y, x, lanes, pooled, argmax) : max_bin(map, y, x, lanes, pooled, argmax);
  }
}

template <class S, class T>
void pool_box(const BoxVisit<S, T>& visit) {
  const Pooling& pooling = visit.pooling;
  const Slice& slice = visit.slice;
  const Block<const S> map = visit.map;
  const int channels = slice.channels.size();
  const int lanes = visit.lanes();
  PatchTaps<T> patches(pooling, visit.sorted, visit.place, visit.box, slice.section, slice.section.bins, lanes,
                       visit.workspace.taps);
  through_bin_buffers(visit, patches.size(), [&](PerAxis<Range> patch, Block<T> pooled, Block<LaneInt<T>> argmax) {
    const BoxTaps<T>& taps = patches.of(patch);
    const int rows = patch.y.size();
    const int columns = patch.x.size();
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) {
        pool_bin(visit, taps, map, patch.y.begin + i, patch.x.begin + j, lanes, pooled.at(i, j), argmax.at(i, j));
      }
    }
    copy_block(pooled, bins_block<S>(pooling.pooled, visit.box.row, slice, patch), rows, columns, channels);
    if (pooling.writes_argmax()) {
      copy_block(argmax, bins_block<int32_t>(pooling.argmax, visit.box.row, slice, patch), rows, columns, channels);
    }
  });
}

}  // namespace

void pool_forward(const Pooling& pooling, const select::CpuReadPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    visit_boxes<S>(pooling, plan, Pass::Forward, [](const BoxVisit<S>& visit) { pool_box(visit); });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
