// The gradient of a fold with a weight or a mean, on the CPU.
#include "common/window_types.h"
#include "cpu/common/entry_points.h"
#include "cpu/windows/weights.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

// Up to a vector.
template <int Count, class T, class S>
ROI_OPS_INLINE void store_few(const T (&values)[Count], S* to) {
  if constexpr (std::is_same_v<S, T>) {
    std::memcpy(to, values, sizeof(values));
  } else if constexpr (Count == 1) {
    *to = values[0];
  } else {
    S narrow[kLanes<T>];
    store_lanes(narrow, Vec<T>::loadu(values, Count));
    std::memcpy(static_cast<void*>(to), narrow, Count * sizeof(S));
  }
}

// Stands for the weights of a run that all have one, which is not 0.
template <class T>
struct SameWeight {
  T value;

  ROI_OPS_INLINE SameWeight operator+(int64_t /*offset*/) const { return *this; }
};

template <class T>
ROI_OPS_INLINE T weighted_at(const T* weights, int k, T value) {
  return weighted(weights[k], value);
}

template <class T>
ROI_OPS_INLINE T weighted_at(SameWeight<T> weight, int /*k*/, T value) {
  return weight.value * value;
}

template <int Count, class T, class Weights, class S>
ROI_OPS_INLINE void weigh(const T* __restrict from, Weights weights, S* __restrict to) {
  T values[Count];
#pragma GCC unroll 1  // or it would be unrolled before it is turned into vectors
  for (int k = 0; k < Count; ++k) {
    values[k] = weighted_at(weights, k, from[k]);
  }
  store_few(values, to);
}

// Calls `body` with the greatest power of two, up to a vector, that fits in `length`.
template <int Count, class Body>
ROI_OPS_INLINE void with_piece(int64_t length, const Body& body) {
  if constexpr (Count > 1) {
    if (length < Count) {
      return with_piece<Count / 2>(length, body);
    }
  }
  body(std::integral_constant<int, Count>{});
}

// The last piece overlaps the one before.
template <int Piece, class T, class Weights, class S>
ROI_OPS_INLINE void weigh_run(const T* from, Weights weights, S* to, int64_t length) {
  const int64_t last = length - Piece;
  for (int64_t k = 0; Piece == kLanes<T> ? k < last : k == 0; k += Piece) {
    weigh<Piece>(from + k, weights + k, to + k);
  }
  weigh<Piece>(from + last, weights + last, to + last);
}

template <class T, class Step, class S>
ROI_OPS_INLINE void weigh_strided(const T* __restrict from, Step step, T weight, S* __restrict to, int64_t count) {
  constexpr int kTogether = 4;  // in one store
  int64_t first = 0;
  for (; first + kTogether <= count; first += kTogether) {
    T values[kTogether];
    for (int k = 0; k < kTogether; ++k) {
      values[k] = from[(first + k) * step] * weight;
    }
    store_few(values, to + first);
  }
  for (; first < count; ++first) {
    to[first] = from[first * step] * weight;
  }
}

// As copy_tap.
template <class S, class T>
ROI_OPS_INLINE void weigh_tap(const LineLayout& layout, const T* row, T weight, S* line, int64_t tap, Span windows) {
  const Axis& x = layout.x;
  const Span inside = layout.blank_outside(row != nullptr && weight != 0, line, tap, windows);
  const int64_t count = inside.end - inside.begin;
  if (count == 0) {
    return;
  }
  const T* from = row + x.pixel(inside.begin, tap) * layout.depth;
  S* to = line + x.offset(inside.begin, tap);
  if (x.window_stride == layout.depth && x.stride == 1) {
    return with_piece<kLanes<T>>(count * layout.depth, [&](auto piece) C10_ALWAYS_INLINE_ATTRIBUTE {
      weigh_run<piece>(from, SameWeight<T>{weight}, to, count * layout.depth);
    });
  }
  if (x.window_stride == 1) {
    return with_step(x.stride,
                     [&](auto step) C10_ALWAYS_INLINE_ATTRIBUTE { weigh_strided(from, step, weight, to, count); });
  }
  for (int64_t k = 0; k < layout.depth; ++k) {
    for (int64_t window = 0; window < count; ++window) {
      to[window * x.window_stride + k] = weight * from[window * x.stride * layout.depth + k];
    }
  }
}

// As copy_line.
template <class S, class T>
C10_NOINLINE void weigh_line(const LineLayout& layout, const T* row, const T* weights, S* line) {
  const Axis x = layout.x;
  const int64_t depth = layout.depth;
  if (layout.borderless && row != nullptr) {
    for (int64_t tap = 0; tap < x.kernel; ++tap) {
      if (ROI_OPS_RARELY(weights[tap] == 0)) {
        std::fill_n(line + tap * x.tap_stride, x.windows, S{});
      } else {
        weigh_strided(row + x.pixel(0, tap), x.stride, weights[tap], line + tap * x.tap_stride, x.windows);
      }
    }
    return;
  }
  Span done = {x.windows, x.windows};
  if (layout.by_window && row != nullptr && layout.whole.begin < layout.whole.end) {
    done = layout.whole;
    with_piece<kLanes<T>>(x.kernel * depth, [&](auto piece) C10_ALWAYS_INLINE_ATTRIBUTE {
      for (int64_t window = done.begin; window < done.end; ++window) {
        weigh_run<piece>(row + x.pixel(window, 0) * depth, weights, line + x.offset(window, 0), x.kernel * depth);
      }
    });
  }
  for (const Span rest : {Span{0, done.begin}, Span{done.end, x.windows}}) {
    for (int64_t tap = 0; rest.begin < rest.end && tap < x.kernel; ++tap) {
      weigh_tap(layout, row, weights[tap * depth], line, tap, rest);
    }
  }
}

// Calls write(layout, row, line, its elements) with each line's row as Row, divided by its totals for a mean.
template <class S, class Row, class Write>
void for_each_divided_row(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, const Write& write) {
  const Span columns = {0, call.axes[2].size};
  const LineLayout layout(call, plan, columns);
  const WindowTotals totals(call);
  const Axis& z = call.axes[0];
  const Axis& y = call.axes[1];
  for_each_line<std::vector<Row>>(call, [&](const Line& line, std::vector<Row>& buffer) C10_ALWAYS_INLINE_ATTRIBUTE {
    const Row* row = nullptr;
    if (z.holds(line.pz) && y.holds(line.py)) {
      const S* pixels = static_cast<const S*>(call.image) + line.plane * call.image_plane + line.pz * z.pixel_stride +
                        line.py * y.pixel_stride;
      if (call.mean || !std::is_same_v<S, Row>) {
        buffer.resize(y.pixel_stride);
        call.mean ? divide_row<Compute<S>>(call, totals, line.pz, line.py, columns, pixels, buffer.data())
                  : copy_run(pixels, buffer.data(), y.pixel_stride);
        row = buffer.data();
      } else {
        row = reinterpret_cast<const Row*>(pixels);
      }
    }
    write(layout, row, line, static_cast<S*>(call.windows) + line.offset);
  });
}

template <class S, class T = Compute<S>>
void weigh_lines(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  if (call.weight == nullptr) {
    using Bits = std::conditional_t<sizeof(S) == 2, uint16_t, std::make_unsigned_t<LaneInt<T>>>;
    return for_each_divided_row<S, S>(call, plan, [](const LineLayout& layout, const S* row, const Line&, S* to) {
      copy_line(layout, reinterpret_cast<const Bits*>(row), reinterpret_cast<Bits*>(to));
    });
  }
  for_each_divided_row<S, T>(call, plan, [&](const LineLayout& layout, const T* row, const Line& line, S* to) {
    weigh_line(layout, row, line_weights<T>(call, line.tz, line.ty), to);
  });
}

// Each plane is copied, and then multiplied while it is in cache.
template <class S, class T = Compute<S>>
void weigh_planes(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  const std::vector<T> weights = tabulate_weights<T>(call, plan);
  Windows<int64_t> plain = call;
  plain.planes = 1;
  plain.mean = false;
  plain.weight = nullptr;
  parallel_for(call.planes, std::max<int64_t>(1, select::kGrain / call.windows_plane), [&](int64_t begin, int64_t end) {
    const SerialScope scope(true);
    Windows<int64_t> one = plain;
    const T* weight = weights.data();
    const int64_t count = call.windows_plane;
    for (int64_t plane = begin; plane < end; ++plane) {
      S* values = static_cast<S*>(call.windows) + plane * count;
      one.image = static_cast<S*>(call.image) + plane * call.image_plane;
      one.windows = values;
      unfold(one, plan, c10::CppTypeToScalarType<S>::value);
      int64_t k = 0;
      for (; k + kLanes<T> <= count; k += kLanes<T>) {
        store_lanes(values + k, weighted(load_lanes(weight + k), load_lanes(values + k)));
      }
      for (; k < count; ++k) {
        values[k] = weighted(weight[k], static_cast<T>(values[k]));
      }
    }
  });
}

template <class S, class T = Compute<S>>
void weigh_by_table(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan) {
  std::vector<uint32_t> sources = tabulate_sources(call, plan);
  const std::vector<T> weights = tabulate_weights<T>(call, plan);
  drop_unweighted(weights, sources);
  for_each_row<std::vector<T>>(
      call.planes, 1, 1, call.windows_plane, [&](int64_t plane, int64_t, int64_t, std::vector<T>& buffer) {
        buffer.resize(call.image_plane + 1);
        copy_run(static_cast<const S*>(call.image) + plane * call.image_plane, buffer.data() + 1, call.image_plane);
        const T* __restrict image = buffer.data();
        const T* __restrict weight = weights.data();
        const uint32_t* __restrict source = sources.data();
        S* __restrict to = static_cast<S*>(call.windows) + plane * call.windows_plane;
        const int64_t count = call.windows_plane;
        constexpr int kTogether = sizeof(S) == 2 ? kLanes<T> : 4;
        int64_t k = 0;
        for (; k + kTogether <= count; k += kTogether) {
          T values[kTogether];
          for (int j = 0; j < kTogether; ++j) {
            values[j] = image[source[k + j]] * weight[k + j];
          }
          copy_run(values, to + k, kTogether);
        }
        for (; k < count; ++k) {
          to[k] = image[source[k]] * weight[k];
        }
      });
}

}  // namespace

template <class T>
std::vector<T> tabulate_weights(Windows<int64_t> call, const select::CpuWindowsPlan& plan) {
  std::vector<T> ones(call.image_plane, 1);
  std::vector<T> weights(call.windows_plane);
  call.planes = 1;
  call.image = ones.data();
  call.windows = weights.data();
  weigh_lines<T>(call, plan);
  return weights;
}

template std::vector<float> tabulate_weights(Windows<int64_t>, const select::CpuWindowsPlan&);
template std::vector<double> tabulate_weights(Windows<int64_t>, const select::CpuWindowsPlan&);

void unfold_weighted(const Windows<int64_t>& call, const select::CpuWindowsPlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    if (plan.kernel == select::CpuWindowsKernel::Table) {
      return weigh_by_table<S>(call, plan);
    }
    plan.tabulates_weights ? weigh_planes<S>(call, plan) : weigh_lines<S>(call, plan);
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
