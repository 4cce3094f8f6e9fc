// Pooling on the CPU. Vectors run across channels, because all channels of a bin share its taps.
#include "regions/cpu/box_reader.h"
#include "regions/cpu/forward/bins.h"
#include "regions/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class T>
Taps<T> some_of(Taps<T> list, int first, int count) {
  list.taps += first;
  list.count = std::min(count, list.count - first);
  return list;
}

// An average of more taps than a float32 sum should have, as a blocked sum.
template <class Map, class S, class T>
C10_NOINLINE void average_long_bin(const BoxVisit<S, T>& visit, const BoxTaps<T>& taps, int i, int j, T* pooled) {
  constexpr int kAlongAxis = kBlockTerms / 2;
  const Map map(visit.map, visit.slice.channels.size());
  const int lanes = Map::lanes(visit.slice.channels.size());
  visit.workspace.totals.assign(lanes, 0);
  double* totals = visit.workspace.totals.data();
  const auto add = [&](const Taps<T>& y, const Taps<T>& x) {
    // Even with no taps, the scale can make the bin NaN.
    for (int u = 0; u < std::max(y.count, 1); u += kAlongAxis) {
      for (int v = 0; v < std::max(x.count, 1); v += kAlongAxis) {
        average_bin(map, some_of(y, u, kAlongAxis), some_of(x, v, kAlongAxis), lanes, pooled);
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

// The common case has a function of its own, so that the others do not cost it registers.
template <class Map, class S, class T>
C10_NOINLINE void average_patch(const BoxVisit<S, T>& visit, const BoxTaps<T>& taps, PerAxis<Range> patch,
                                Block<T> pooled) {
  const Map map(visit.map, visit.slice.channels.size());
  const int y_step = visit.pooling.is(BinKind::Deformable) ? 1 : 0;
  const auto average = [&](int lanes) C10_ALWAYS_INLINE_ATTRIBUTE {
    for (int i = patch.y.begin; i < patch.y.end; ++i) {
      const Taps<T>* y = &taps.y(i, patch.x.begin);
      const Taps<T>* x = &taps.x(i, patch.x.begin);
      T* bin = pooled.at(i - patch.y.begin, 0);
      for (int j = patch.x.begin; j < patch.x.end; ++j, y += y_step, ++x, bin += pooled.column_stride) {
        ROI_OPS_RARELY(y->count + x->count > kBlockTerms) ? average_long_bin<Map>(visit, taps, i, j, bin)
                                                          : average_bin(map, *y, *x, lanes, bin);
      }
    }
  };
  const int lanes = Map::lanes(visit.slice.channels.size());
  lanes == kLanes<T> ? average(kLanes<T>) : average(lanes);
}

template <class Map, class S, class T>
void pool_patch(const BoxVisit<S, T>& visit, const BoxTaps<T>& taps, PerAxis<Range> patch, Block<T> all_pooled,
                Block<LaneInt<T>> all_argmax) {
  const Pooling& pooling = visit.pooling;
  if (pooling.averages() && !pooling.is(BinKind::Rotated) && !taps.streamed()) {
    return std::is_same_v<Map, GatheredMap<S>> && visit.slice.channels.size() == 1
               ? average_patch<OneChannelMap<S>>(visit, taps, patch, all_pooled)
               : average_patch<Map>(visit, taps, patch, all_pooled);
  }
  const Map map(visit.map, visit.slice.channels.size());
  const int lanes = Map::lanes(visit.slice.channels.size());
  const bool given = pooling.sampling.reduction == Reduction::GivenArgmax;
  for (int i = patch.y.begin; i < patch.y.end; ++i) {
    for (int j = patch.x.begin; j < patch.x.end; ++j) {
      T* pooled = all_pooled.at(i - patch.y.begin, j - patch.x.begin);
      LaneInt<T>* argmax = all_argmax.at(i - patch.y.begin, j - patch.x.begin);
      if (pooling.is(BinKind::Rotated)) {
        const RotatedTaps<T>& rotated = taps.rotated();
        rotated.has_lists() ? average_listed_bin(map, rotated, i, j, lanes, pooled)
                            : average_rotated_bin(map, RotatedBin<T>(pooling, rotated.box(), i, j), lanes, pooled);
      } else if (taps.streamed()) {
        average_long_bin<Map>(visit, taps, i, j, pooled);
      } else if (has_whole_pixels(pooling.sampling.kind)) {
        const int width = pooling.maps[0].size.x;
        given ? max_of_pixels<true>(map, width, taps.y(i, j), taps.x(i, j), lanes, pooled, argmax)
              : max_of_pixels<false>(map, width, taps.y(i, j), taps.x(i, j), lanes, pooled, argmax);
      } else {
        given ? select_bin(map, taps.y(i, j), taps.x(i, j), lanes, pooled, argmax)
              : max_bin(map, taps.y(i, j), taps.x(i, j), lanes, pooled, argmax);
      }
    }
  }
}

template <class S, class T>
void pool_box(const BoxVisit<S, T>& visit, bool gathered) {
  const Pooling& pooling = visit.pooling;
  const Slice& slice = visit.slice;
  const int channels = slice.channels.size();
  const bool in_place = holds_vectors<T, Pooled<S>>(pooling.pooled, slice, visit.lanes());
  PatchTaps<T> patches(pooling, visit.sorted, visit.place, visit.box, slice.section, slice.section.bins, visit.lanes(),
                       visit.workspace.taps);
  through_bin_buffers(visit, patches.size(), [&](PerAxis<Range> patch, Block<T> buffer, Block<LaneInt<T>> argmax) {
    const BoxTaps<T>& taps = patches.of(patch);
    const Block<T> pooled = in_place ? bins_block<T>(pooling.pooled, visit.box.row, slice, patch) : buffer;
    gathered ? pool_patch<GatheredMap<S>>(visit, taps, patch, pooled, argmax)
             : pool_patch<VectorMap<S>>(visit, taps, patch, pooled, argmax);
    const int rows = patch.y.size();
    const int columns = patch.x.size();
    if (!in_place) {
      with_pooled_type<S>(pooling, [&](auto type) {
        copy_block(buffer, bins_block<decltype(type)>(pooling.pooled, visit.box.row, slice, patch), rows, columns,
                   channels);
      });
    }
    if (pooling.writes_argmax()) {
      copy_block(argmax, bins_block<int32_t>(pooling.argmax, visit.box.row, slice, patch), rows, columns, channels);
    }
  });
}

}  // namespace

void pool_forward(const Pooling& pooling, const select::CpuReadPlan& plan, c10::ScalarType dtype) {
  const bool gathered = plan.reads == select::CpuReads::Gathered;
  with_map_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    visit_boxes<S>(pooling, plan, Pass::Forward, [gathered](const BoxVisit<S>& visit) { pool_box(visit, gathered); });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
