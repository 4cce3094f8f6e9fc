// The derivatives with respect to boxes and offsets on the CPU.
//
// Vectors run across channels. For a gradient, each pixel is first multiplied with the bin's incoming gradient and
// summed to one vector, so geometry handles a square once for a whole slice. The slices of a box add to its result in a
// fixed order.
#include "geometry/slopes.h"

#include <array>

#include "cpu/engines/box_reader.h"
#include "cpu/engines/table.h"

namespace roi_ops::cpu::CPU_CAPABILITY {
namespace {

template <class T>
using SquareReader = c10::function_ref<Square<Vec<T>>(Both<int> rows, Both<int> columns, int number)>;

// One copy of the geometry serves every dtype and both directions.
template <class Slopes, class T>
C10_NOINLINE __attribute__((flatten)) void add_directly(const Slopes& form, const BinPlace& place, SquareReader<T> read,
                                                        Vec<T>* slopes) {
  form.add(place, read, slopes);
}

// The slopes of the bins of a visit, from stored pairs where the form has such.
template <class Slopes, class T>
class BinSlopes {
 public:
  using Values = std::array<Vec<T>, Slopes::kCount>;

  template <class S>
  explicit BinSlopes(const BoxVisit<S, T>& visit)
      : form_(visit.pooling, visit.box),
        section_(visit.slice.section),
        pairs_(visit.workspace.pairs),
        per_bin_(visit.pooling.deformed()) {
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
  __attribute__((flatten)) Values slopes(const Read& read) const {
    Values values = zeros();
    if constexpr (Slopes::kSeparable) {
      add_squares<Slopes::kHasWinners>(pairs_.y[bin_.y - first_.y], pairs_.x[bin_.x - first_.x], {}, read,
                                       values.data());
    } else {
      add_directly<Slopes, T>(form_, {section_.offset_class, bin_.y, bin_.x}, read, values.data());
    }
    return values;
  }

 private:
  void store_pairs(PerAxis<Range> bins) {
    first_ = {bins.y.begin, bins.x.begin};
    if constexpr (Slopes::kSeparable) {
      const BinPlace first = {section_.offset_class, first_.y, first_.x};
      pairs_.y.build(form_, first, Dim::Y, bins.y.size());
      pairs_.x.build(form_, first, Dim::X, bins.x.size());
    }
  }

  Slopes form_;
  const Section& section_;
  PerAxis<AxisPairs<T>>& pairs_;
  bool per_bin_;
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
template <bool HasWinners, class S, class T>
struct Products {
  Block<const S> map;
  int channels;
  const T* gradient;
  const LaneInt<T>* winners;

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
      if constexpr (HasWinners) {
        add(lane, only(lanes_won_by<T>(number, winners + lane)));
      } else {
        add(lane, [](Vec<T> values) { return values; });
      }
    }
    if (lane < channels) {
      // A ragged end overlaps the vector before it, or else runs on past the channels.
      const int first = std::max(channels - kLanes<T>, 0);
      const Vec<T> fresh = lanes_from<T>(lane - first) ^ lanes_from<T>(channels - first);
      add(first, only(HasWinners ? fresh & lanes_won_by<T>(number, winners + first) : fresh));
    }
    return sums;
  }
};

template <class T>
T sum_of_lanes(Vec<T> values) {
  return at::vec::vec_reduce_all<T>([](Vec<T> a, Vec<T> b) { return a + b; }, values);
}

template <class Slopes, class S, class T>
void add_gradient(const BoxVisit<S, T>& visit, T* result) {
  BinSlopes<Slopes, T> bins(visit);
  auto slopes = BinSlopes<Slopes, T>::zeros();
  const auto move_to_result = [&](int part) {
    const Parameters parameters = parameters_of(visit.pooling, visit.box.row, visit.slice.section.offset_class, part);
    for (int k = 0; k < std::min(parameters.count, Slopes::kCount); ++k) {
      result[parameters.at(k)] += sum_of_lanes(std::exchange(slopes[k], Vec<T>(0)));
    }
  };
  through_bin_buffers(visit, [&](int top, int rows, Block<T> gradient, Block<LaneInt<T>> winners) {
    const Range columns = visit.slice.section.bins.x;
    const int channels = visit.slice.channels.size();
    copy_block(bins_block<S>(visit.pooling.pooled, visit.box.row, visit.slice, top), gradient, rows, columns.size(),
               channels);
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns.size(); ++j) {
        bins.move_to(top + i, columns.begin + j);
        const Products<Slopes::kHasWinners, S, T> read = {visit.map, channels, gradient.at(i, j), winners.at(i, j)};
        const auto of_bin = bins.slopes(read);
        for (int k = 0; k < Slopes::kCount; ++k) {
          slopes[k] = slopes[k] + of_bin[k];
        }
        if (visit.pooling.deformed()) {
          move_to_result(part_of_bin(visit.pooling, top + i, columns.begin + j));
        }
      }
    }
  });
  if (!visit.pooling.deformed()) {
    move_to_result(0);
  }
}

template <class Slopes, class S, class T>
void write_bin_tangent(const BoxVisit<S, T>& visit, BinSlopes<Slopes, T>& bins, const BinPlace& place, const T* tangent,
                       const LaneInt<T>* winners, T* values) {
  const Parameters parameters =
      parameters_of(visit.pooling, visit.box.row, place.offset_class, part_of_bin(visit.pooling, place.i, place.j));
  bins.move_to(place.i, place.j);
  for_each_run<T, 1>(std::max(visit.slice.channels.size(), kLanes<T>), [&](int lane, auto /*vectors*/) {
    const auto read = [&](Both<int> rows, Both<int> columns, int number) {
      const Square<const S*> pixels = corners(visit.map, rows, columns);
      const Vec<T> taken = Slopes::kHasWinners ? lanes_won_by<T>(number, winners + lane) : lanes_from<T>(0);
      Square<Vec<T>> square;
      for (int corner = 0; corner < 4; ++corner) {
        square.values[corner] = load_lanes(pixels.values[corner] + lane) & taken;
      }
      return square;
    };
    const auto slopes = visit.box.pooled() ? bins.slopes(read) : BinSlopes<Slopes, T>::zeros();
    Vec<T> sum(0);
    for (int k = 0; k < std::min(parameters.count, Slopes::kCount); ++k) {
      sum = fmadd(slopes[k], Vec<T>(tangent[parameters.at(k)]), sum);
    }
    store_lanes(values + lane, sum);
  });
}

template <class Slopes, class S, class T>
void write_tangent(const BoxVisit<S, T>& visit, const T* tangent) {
  BinSlopes<Slopes, T> bins(visit);
  const Slice& slice = visit.slice;
  const Range columns = slice.section.bins.x;
  through_bin_buffers(visit, [&](int top, int rows, Block<T> values, Block<LaneInt<T>> winners) {
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns.size(); ++j) {
        write_bin_tangent(visit, bins, {slice.section.offset_class, top + i, columns.begin + j}, tangent,
                          winners.at(i, j), values.at(i, j));
      }
    }
    copy_block(values, bins_block<S>(visit.pooling.pooled, visit.box.row, slice, top), rows, columns.size(),
               slice.channels.size());
  });
}

}  // namespace

void parameter_gradient(const Pooling& pooling, void* result, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    using T = Compute<S>;
    std::fill_n(static_cast<T*>(result), pooling.parameter_elements(), T(0));
    with_slope_form<T>(pooling.sampling, [&](auto form) {
      visit_boxes<S>(pooling, SliceOrder::Fixed, [&](const BoxVisit<S>& visit) {
        if (visit.box.pooled()) {
          add_gradient<typename decltype(form)::Type>(visit, static_cast<T*>(result));
        }
      });
    });
  });
}

void parameter_tangent(const Pooling& pooling, const void* tangent, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    using T = Compute<S>;
    with_slope_form<T>(pooling.sampling, [&](auto form) {
      visit_boxes<S>(pooling, SliceOrder::Any, [&](const BoxVisit<S>& visit) {
        write_tangent<typename decltype(form)::Type>(visit, static_cast<const T*>(tangent));
      });
    });
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
