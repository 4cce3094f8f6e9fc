// The pairs of one box's bins, worked out once and not for every row of samples.
#pragma once

#include <c10/macros/Macros.h>

#include <vector>

#include "regions/geometry/box_derivatives.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

template <class T>
struct NumberedPair {
  Pair<T> pair;
  int index;
};

// Has the interface of SampledPairs (regions/geometry/pixel_pairs.h), but reads a table.
template <class T>
struct StoredPairs {
  const NumberedPair<T>* begin;
  const NumberedPair<T>* end;
  int samples;

  ROI_OPS_INLINE int total() const { return samples; }
  template <class Visit>
  ROI_OPS_INLINE void for_each(Stride /*whole*/, const Visit& visit) const {
    for (const NumberedPair<T>* entry = begin; entry != end; ++entry) {
      visit(entry->pair, entry->index);
    }
  }
};

// A list for each bin along an axis. For an average, the samples on the same two pixels become one pair, or
// several if they are more than a float32 sum should have.
template <class T>
class AxisPairs {
 public:
  template <class Derivatives>
  C10_NOINLINE __attribute__((flatten)) void build(const Derivatives& form, BinPlace place, Dim dim, int bins) {
    pairs_.clear();
    lists_.clear();
    for (int k = 0; k < bins; ++k, ++(dim == Dim::Y ? place.i : place.j)) {
      const size_t begin = pairs_.size();
      const auto pairs = form.pairs(place, dim);
      pairs.for_each({}, [&](const Pair<T>& pair, int index) {
        const bool may_merge = !Derivatives::kHasArgmax && pairs_.size() > begin && index % (kBlockTerms / 2) != 0;
        Pair<T>* last = may_merge ? &pairs_.back().pair : nullptr;
        if (last != nullptr && last->pixels.low == pair.pixels.low && last->pixels.high == pair.pixels.high) {
          *last = {pair.pixels, last->weights + pair.weights, last->first + pair.first, last->last + pair.last};
        } else {
          pairs_.push_back({pair, index});
        }
      });
      lists_.push_back({begin, pairs_.size(), pairs.total()});
    }
  }

  StoredPairs<T> operator[](int bin) const {
    return {pairs_.data() + lists_[bin].begin, pairs_.data() + lists_[bin].end, lists_[bin].samples};
  }

 private:
  struct List {
    size_t begin;
    size_t end;
    int samples;
  };

  std::vector<NumberedPair<T>> pairs_;
  std::vector<List> lists_;
};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
