// The transpose of sliding windows for many small planes. It scatters: a task owns the sums of a plane, and reads its
// windows in the order in which they lie.
#include "windows/cpu/add_line.h"
#include "windows/geometry/types.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class S>
ROI_OPS_INLINE void prefetch_past(const S* value) {
  constexpr uintptr_t kBytesAhead = 4096;
  prefetch_at(value, kBytesAhead);
}

// Calls add(windows, sums) for each plane. The sums of its pixels come after `spare` others.
template <class S, class Add>
void sum_planes(const Windows<int64_t>& call, int64_t spare, const Add& add) {
  using Sum = WindowSum<S>;
  const auto sum_plane = [&](int64_t plane, int64_t, int64_t, std::vector<Sum>& sums) {
    sums.assign(spare + call.image_plane, 0);
    add(static_cast<const S*>(call.windows) + plane * call.windows_plane, sums.data());
    S* image = static_cast<S*>(call.image) + plane * call.image_plane;
    if constexpr (kIsFloat<S>) {
      if (call.mean) {
        return divide_run(sums.data() + spare, static_cast<const Sum*>(call.totals), image, call.image_plane);
      }
    }
    copy_run(sums.data() + spare, image, call.image_plane);
  };
  for_each_row<std::vector<Sum>>(call.planes, 1, 1, call.image_plane, sum_plane);
}

// `windows` is where the values come from, which it prefetches.
template <class Value, class Sum, class S>
ROI_OPS_INLINE void scatter(const Value* values, const uint32_t* targets, Sum* sums, int64_t count, const S* windows) {
  constexpr int kTogether = 16;
  const auto add = [&](int64_t k)
                       C10_ALWAYS_INLINE_ATTRIBUTE { sums[targets[k]] = roi_ops::added(sums[targets[k]], values[k]); };
  int64_t k = 0;
  for (; k + kTogether <= count; k += kTogether) {
    prefetch_past(windows + k);
#pragma GCC unroll 16
    for (int j = 0; j < kTogether; ++j) {
      add(k + j);
    }
  }
  for (; k < count; ++k) {
    add(k);
  }
}

// The products pass through memory, in blocks so long that no load waits for its store.
template <class S, class T>
ROI_OPS_INLINE void scatter_weighted(const S* values, const T* weights, const uint32_t* targets, T* sums,
                                     int64_t count) {
  constexpr int64_t kBlock = 512;
  T products[kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t length = std::min(kBlock, count - first);
    map_run<T>(values + first, products, length,
               [own = weights + first](int64_t k, auto value)
                   C10_ALWAYS_INLINE_ATTRIBUTE { return weighted(own, k, value); });
    scatter(opaque_pointer(products), targets + first, sums, length, values + first);
  }
}

template <class S>
void sum_by_table(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  std::vector<uint32_t> targets = tabulate_sources(call, plan);
  std::vector<Compute<S>> weights;
  if (call.weight != nullptr) {
    Windows<int64_t> undivided = call;
    undivided.mean = false;
    weights = tabulate_weights<Compute<S>>(undivided, plan);
  }
  // They take the padding. With only one, each addition would wait for the one before.
  constexpr uint32_t kSpareSums = 16;
  for (uint32_t k = 0; k < targets.size(); ++k) {
    targets[k] = targets[k] == 0 ? k % kSpareSums : targets[k] - 1 + kSpareSums;
  }
  sum_planes<S>(call, kSpareSums, [&](const S* values, auto* sums) {
    if constexpr (kIsFloat<S>) {
      if (!weights.empty()) {
        return scatter_weighted(values, weights.data(), targets.data(), sums, call.windows_plane);
      }
    }
    scatter(values, targets.data(), sums, call.windows_plane, values);
  });
}

// The last vector overlaps the one before, so it is summed first and stored last.
template <class S, class Sum>
ROI_OPS_INLINE void add_row(const S* from, Sum* sums, int64_t count) {
  if constexpr (kIsFloat<S>) {
    if (count >= kLanes<Sum>) {
      const auto sum_at = [&](int64_t k) C10_ALWAYS_INLINE_ATTRIBUTE {
        prefetch_past(from + k);
        return load_lanes(sums + k) + load_lanes(from + k);
      };
      const int64_t last = count - kLanes<Sum>;
      const Vec<Sum> last_sums = sum_at(last);
      for (int64_t k = 0; k < last; k += kLanes<Sum>) {
        store_lanes(sums + k, sum_at(k));
      }
      return store_lanes(sums + last, last_sums);
    }
  }
  prefetch_past(from);
  add_run(from, kOne, sums, kOne, count, Unweighted{});
}

template <class S, class Sum>
ROI_OPS_INLINE void add_strided_row(const S* from, Sum* sums, int64_t stride, int64_t count) {
  for (int64_t k = 0; k < count; k += kLineBytes / sizeof(S)) {
    prefetch_past(from + k);
  }
#pragma GCC unroll 4
  for (int64_t k = 0; k < count; ++k, sums += stride) {
    *sums = roi_ops::added(*sums, from[k]);
  }
}

// Adds one tap of every window to a slice.
template <class S, class Sum>
C10_NOINLINE void add_tap(const LineLayout& layout, const Axis& y, int64_t ty, int64_t tx, const S* values, Sum* sums) {
  const Axis& x = layout.x;
  const Span columns = layout.inside(tx);
  const Span rows = {y.first_window_from(0, ty), y.first_window_from(y.size, ty)};
  const int64_t count = columns.end - columns.begin;
  if (count == 0) {
    return;
  }
  const int64_t stride = x.stride;
  const int64_t from_step = y.window_stride;
  const int64_t to_step = y.stride * y.pixel_stride;
  int64_t from = y.offset(rows.begin, ty) + x.offset(columns.begin, tx);
  int64_t to = y.pixel(rows.begin, ty) * y.pixel_stride + x.pixel(columns.begin, tx);
  for (int64_t row = rows.begin; row < rows.end; ++row, from += from_step, to += to_step) {
    stride == 1 ? add_row(values + from, sums + to, count) : add_strided_row(values + from, sums + to, stride, count);
  }
}

template <class S>
void sum_by_taps(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  const LineLayout layout(call, plan, {0, call.axes[2].size});
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  sum_planes<S>(call, 0, [&](const S* values, auto* sums) {
    for (int64_t tz = 0; tz < z.kernel; ++tz) {
      for (int64_t ty = 0; ty < y.kernel; ++ty) {
        for (int64_t tx = 0; tx < layout.x.kernel; ++tx) {
          for (int64_t wz = 0; wz < z.windows; ++wz) {
            if (const int64_t pz = z.pixel(wz, tz); z.holds(pz)) {
              add_tap(layout, y, ty, tx, values + z.offset(wz, tz), sums + pz * z.pixel_stride);
            }
          }
        }
      }
    }
  });
}

}  // namespace

void fold_planes(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_summable_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    plan.kernel == select::CpuWindowsKernel::Table ? sum_by_table<S>(call, plan) : sum_by_taps<S>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
