// The derivatives with respect to boxes and offsets on the CPU.
//
// Vectors run across channels. For a gradient, each pixel is first multiplied with the bin's incoming gradient and
// summed to one vector, so that the geometry of a sample runs once for a whole slice of channels. The slices of a box
// add to its result in a fixed order.
#include "regions/geometry/box_derivatives.h"

#include <array>

#include "regions/cpu/box_reader.h"
#include "regions/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class T>
using SquareReader = c10::function_ref<Square<Vec<T>>(Both<int> rows, Both<int> columns, int number)>;

template <class Derivatives, class T>
using DerivativeBlocks = BlockedSums<T, Derivatives::kCount * kLanes<T>>;

// One copy of the geometry serves every dtype and both directions.
template <class Derivatives, class T>
C10_NOINLINE __attribute__((flatten)) void add_directly(const Derivatives& form, const BinPlace& place,
                                                        SquareReader<T> read, Vec<T>* derivatives) {
  typename DerivativeBlocks<Derivatives, T>::Totals totals;
  DerivativeBlocks<Derivatives, T> blocks(totals);
  form.add(place, read, derivatives, blocks);
  blocks.finish(derivatives);
}

// The derivatives of a box's bins. Separable bins use a table of their pixel pairs, if that stays small.
template <class Derivatives, class T>
class BinDerivatives {
 public:
  using Values = std::array<Vec<T>, Derivatives::kCount>;

  template <class S>
  explicit BinDerivatives(const BoxVisit<S, T>& visit)
      : form_(visit.pooling, visit.box),
        section_(visit.slice.section),
        pairs_(visit.workspace.pairs),
        per_bin_(visit.pooling.is(BinKind::Deformable)),
        stored_(
            fits_table(visit.pooling, visit.box,
                       per_bin_ ? PerAxis<int>{1, 1} : PerAxis<int>{section_.bins.y.size(), section_.bins.x.size()})) {
    if (!per_bin_) {
      store_pairs(section_.bins);
    }
  }

  static Values zeros() {
    Values values;
    values.fill(Vec<T>(0));
    return values;
  }

  void move_to(int i, int j) {
    bin_ = {i, j};
    if (per_bin_) {
      store_pairs({{i, i + 1}, {j, j + 1}});
    }
  }

  template <class Read>
  __attribute__((flatten)) Values derivatives(const Read& read) const {
    if constexpr (Derivatives::kSeparable) {
      if (stored_) {
        Values values = zeros();
        typename DerivativeBlocks<Derivatives, T>::Totals totals;
        DerivativeBlocks<Derivatives, T> blocks(totals);
        add_squares<Derivatives::kHasArgmax>(pairs_.y[bin_.y - first_.y], pairs_.x[bin_.x - first_.x], {}, read,
                                             values.data(), blocks);
        blocks.finish(values.data());
        return values;
      }
    }
    Values values = zeros();
    add_directly<Derivatives, T>(form_, {section_.offset_class, bin_.y, bin_.x}, read, values.data());
    return values;
  }

 private:
  void store_pairs(PerAxis<Range> bins) {
    first_ = {bins.y.begin, bins.x.begin};
    if constexpr (Derivatives::kSeparable) {
      if (stored_) {
        const BinPlace first = {section_.offset_class, first_.y, first_.x};
        pairs_.y.build(form_, first, Dim::Y, bins.y.size());
        pairs_.x.build(form_, first, Dim::X, bins.x.size());
      }
    }
  }

  Derivatives form_;
  const Section& section_;
  PerAxis<AxisPairs<T>>& pairs_;
  bool per_bin_;
  bool stored_;
  PerAxis<int> first_ = {};
  PerAxis<int> bin_ = {};
};

template <class S>
ROI_OPS_INLINE Square<const S*> corners(Block<const S> map, Both<int> rows, Both<int> columns) {
  return {{map.at(rows.low, columns.low), map.at(rows.low, columns.high), map.at(rows.high, columns.low),
           map.at(rows.high, columns.high)}};
}

template <class T>
ROI_OPS_INLINE Vec<T> lanes_from(int first) {
  return Vec<T>::arange(T(0), T(1)) >= Vec<T>(static_cast<T>(first));
}

// The products of a square's pixels with a bin's gradient, summed over a slice's vectors.
template <bool HasArgmax, class S, class T>
struct Products {
  Block<const S> map;
  int channels;
  const T* gradient;
  const LaneInt<T>* argmax;

  Square<Vec<T>> operator()(Both<int> rows, Both<int> columns, int number) const {
    const Square<const S*> pixels = corners(map, rows, columns);
    Square<Vec<T>> sums = {{Vec<T>(0), Vec<T>(0), Vec<T>(0), Vec<T>(0)}};
    const auto add = [&](int lane, const auto& keep) C10_ALWAYS_INLINE_ATTRIBUTE {
      const Vec<T> factor = keep(load_lanes(gradient + lane));
      for (int corner = 0; corner < 4; ++corner) {
        sums.values[corner] = fmadd(keep(load_lanes(pixels.values[corner] + lane)), factor, sums.values[corner]);
      }
    };
    const auto only = [](Vec<T> mask) { return [mask](Vec<T> values) { return values & mask; }; };
    int lane = 0;
    for (; lane + kLanes<T> <= channels; lane += kLanes<T>) {
      if constexpr (HasArgmax) {
        add(lane, only(argmax_mask<T>(number, argmax + lane)));
      } else {
        add(lane, [](Vec<T> values) { return values; });
      }
    }
    if (lane < channels) {
      // A ragged end overlaps the vector before it, or else runs on past the channels.
      const int first = std::max(channels - kLanes<T>, 0);
      const Vec<T> fresh = lanes_from<T>(lane - first) ^ lanes_from<T>(channels - first);
      add(first, only(HasArgmax ? fresh & argmax_mask<T>(number, argmax + first) : fresh));
    }
    return sums;
  }
};

template <class T>
T sum_of_lanes(Vec<T> values) {
  return at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return a + b; }, values);
}

// Calls body(i, j, derivatives) with the gradient that each bin of the visit gives, in row-major order.
template <class Derivatives, class S, class T, class Body>
ROI_OPS_INLINE void for_each_bin_gradient(const BoxVisit<S, T>& visit, const Body& body) {
  BinDerivatives<Derivatives, T> bins(visit);
  const int channels = visit.slice.channels.size();
  const PerAxis<int> size = patch_size(visit.slice.section.bins, visit.lanes());
  through_bin_buffers(visit, size, [&](PerAxis<Range> patch, Block<T> gradient, Block<LaneInt<T>> argmax) {
    copy_block(bins_block<Pooled<S>>(visit.pooling.pooled, visit.box.row, visit.slice, patch), gradient, patch.y.size(),
               patch.x.size(), channels);
    for (int i = 0; i < patch.y.size(); ++i) {
      for (int j = 0; j < patch.x.size(); ++j) {
        bins.move_to(patch.y.begin + i, patch.x.begin + j);
        const Products<Derivatives::kHasArgmax, S, T> read = {visit.map, channels, gradient.at(i, j), argmax.at(i, j)};
        body(patch.y.begin + i, patch.x.begin + j, bins.derivatives(read));
      }
    }
  });
}

template <class Derivatives, class S, class T>
void add_gradient(const BoxVisit<S, T>& visit, T* result) {
  const Pooling& pooling = visit.pooling;
  const Section& section = visit.slice.section;
  const int part_columns = pooling.deformation.parts.x;
  // A box's gradient is summed in vectors, and that of its offsets in float64, a row of parts at a time.
  auto of_box = BinDerivatives<Derivatives, T>::zeros();
  typename DerivativeBlocks<Derivatives, T>::Totals totals;
  DerivativeBlocks<Derivatives, T> blocks(totals);
  std::vector<double>& of_parts = visit.workspace.totals;
  of_parts.resize(2 * static_cast<size_t>(part_columns));
  for_each_bin_gradient<Derivatives>(visit, [&](int i, int j, const auto& of_bin) C10_ALWAYS_INLINE_ATTRIBUTE {
    if (!pooling.is(BinKind::Deformable)) {
      for (int k = 0; k < Derivatives::kCount; ++k) {
        of_box[k] = of_box[k] + of_bin[k];
      }
      blocks.count(of_box.data());
      return;
    }
    const int part = part_of_bin(pooling, i, j);
    const int column = part % part_columns;
    const PerAxis<Range> all = bins_of_part(pooling, part);
    const PerAxis<Range> own = {all.y & section.bins.y, all.x & section.bins.x};
    for (int k = 0; k < 2; ++k) {
      double& sum = of_parts[2 * column + k];
      sum = (i == own.y.begin && j == own.x.begin ? 0 : sum) + sum_of_lanes(of_bin[k]);
      if (i == own.y.end - 1 && j == own.x.end - 1) {
        result[box_gradient_index(pooling, visit.box.row, section.offset_class, part).at(k)] += static_cast<T>(sum);
      }
    }
  });
  blocks.finish(of_box.data());
  for (int k = 0; k < Derivatives::kCount && !pooling.is(BinKind::Deformable); ++k) {
    result[box_gradient_index(pooling, visit.box.row, 0, 0).at(k)] += sum_of_lanes(of_box[k]);
  }
}

template <class S, class T>
void write_gradient(const Pooling& pooling, const select::CpuReadPlan& plan, T* result) {
  std::fill_n(result, pooling.box_gradient_elements(), T(0));
  with_derivatives<T>(pooling.sampling, [&](auto form) {
    visit_boxes<S>(pooling, plan, Pass::Derivative, [&](const BoxVisit<S>& visit) {
      if (visit.box.pooled()) {
        add_gradient<typename decltype(form)::Type>(visit, result);
      }
    });
  });
}

// The sum over channels is blocked too. A term of it is a vector or a slice of them.
template <class S, class T>
void sum_over_channels(const Pooling& pooling, const select::CpuBoxGradientPlan& plan, T* result) {
  if (pooling.channels == plan.block_channels) {
    return write_gradient<S>(pooling, plan, result);
  }
  std::vector<double> totals(pooling.box_gradient_elements());
  for (int first = 0; first < pooling.channels; first += plan.block_channels) {
    const int end = std::min(first + plan.block_channels, pooling.channels);
    write_gradient<S>(narrowed<S>(pooling, {first, end}), end == pooling.channels ? plan.last_block : plan, result);
    std::transform(totals.begin(), totals.end(), result, totals.begin(), std::plus<>());
  }
  std::transform(totals.begin(), totals.end(), result, [](double total) { return static_cast<T>(total); });
}

template <class Derivatives, class S, class T>
void write_bin_tangent(const BoxVisit<S, T>& visit, BinDerivatives<Derivatives, T>& bins, const BinPlace& place,
                       const T* tangent, const LaneInt<T>* argmax, T* values) {
  const BoxGradientIndex parameters = box_gradient_index(visit.pooling, visit.box.row, place.offset_class,
                                                         part_of_bin(visit.pooling, place.i, place.j));
  bins.move_to(place.i, place.j);
  for_each_vector_group<T, 1>(visit.lanes(), [&](int lane, auto /*vectors*/) {
    const auto read = [&](Both<int> rows, Both<int> columns, int number) {
      const Square<const S*> pixels = corners(visit.map, rows, columns);
      const Vec<T> taken = Derivatives::kHasArgmax ? argmax_mask<T>(number, argmax + lane) : lanes_from<T>(0);
      Square<Vec<T>> square;
      for (int corner = 0; corner < 4; ++corner) {
        square.values[corner] = load_lanes(pixels.values[corner] + lane) & taken;
      }
      return square;
    };
    const auto derivatives = visit.box.pooled() ? bins.derivatives(read) : BinDerivatives<Derivatives, T>::zeros();
    Vec<T> sum(0);
    for (int k = 0; k < std::min(parameters.count, Derivatives::kCount); ++k) {
      sum = fmadd(derivatives[k], Vec<T>(tangent[parameters.at(k)]), sum);
    }
    store_lanes(values + lane, sum);
  });
}

template <class Derivatives, class S, class T>
void write_tangent(const BoxVisit<S, T>& visit, const T* tangent) {
  BinDerivatives<Derivatives, T> bins(visit);
  const Slice& slice = visit.slice;
  const PerAxis<int> size = patch_size(slice.section.bins, visit.lanes());
  through_bin_buffers(visit, size, [&](PerAxis<Range> patch, Block<T> values, Block<LaneInt<T>> argmax) {
    for (int i = 0; i < patch.y.size(); ++i) {
      for (int j = 0; j < patch.x.size(); ++j) {
        write_bin_tangent(visit, bins, {slice.section.offset_class, patch.y.begin + i, patch.x.begin + j}, tangent,
                          argmax.at(i, j), values.at(i, j));
      }
    }
    copy_block(values, bins_block<Pooled<S>>(visit.pooling.pooled, visit.box.row, slice, patch), patch.y.size(),
               patch.x.size(), slice.channels.size());
  });
}

}  // namespace

void box_gradient(const Pooling& pooling, const select::CpuBoxGradientPlan& plan, c10::ScalarType dtype, void* result) {
  with_map_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    sum_over_channels<S>(pooling, plan, static_cast<Compute<S>*>(result));
  });
}

void box_tangent(const Pooling& pooling, const select::CpuReadPlan& plan, c10::ScalarType dtype, const void* tangent) {
  with_map_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    using T = Compute<S>;
    with_derivatives<T>(pooling.sampling, [&](auto form) {
      visit_boxes<S>(pooling, plan, Pass::Derivative, [&](const BoxVisit<S>& visit) {
        write_tangent<typename decltype(form)::Type>(visit, static_cast<const T*>(tangent));
      });
    });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
