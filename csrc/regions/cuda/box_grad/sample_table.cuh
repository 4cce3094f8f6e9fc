// The geometry of one sample as a table entry, so that one lane can work it out for all lanes that share the sample.
#pragma once

#include "regions/cuda/box_grad/readers.cuh"

namespace roi_ops::cuda {

// A weight for each of a sample's four pixels. The derivatives are linear in the pixels, so running the geometry on
// four unit vectors gives these weights.
template <class T>
struct alignas(16) CornerWeights {
  T values[4];

  CornerWeights() = default;
  __device__ CornerWeights(T a, T b, T c, T d) : values{a, b, c, d} {}
  __device__ explicit CornerWeights(T all) : CornerWeights(all, all, all, all) {}

  // Weights are finite, so a factor of 0 needs no care.
  __device__ friend CornerWeights weighted_sum(CornerWeights onto, const CornerWeights& value, T weight) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      onto.values[k] = fma(value.values[k], weight, onto.values[k]);
    }
    return onto;
  }
};

template <class T, int Count>
struct alignas(16) SampleEntry {
  Square<int64_t> offsets;
  int i;
  int j;
  int number;  // negative if the sample is off the map
  CornerWeights<T> weights[Count];
};

template <class Derivatives, class T>
__device__ SampleEntry<T, Derivatives::kCount> sample_entry(const Pooling& pooling, const Box<T>& box, BinPlace place) {
  using Weights = CornerWeights<T>;
  SampleEntry<T, Derivatives::kCount> entry = {{}, place.i, place.j, -1, {}};
  const auto note = [&](Both<int> y, Both<int> x, int number) {
    entry.offsets = SquareFinder(pooling, box.map, place)(y, x);
    entry.number = number;
    return Square<Weights>{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}};
  };
  ShortSums one_sample;
  Derivatives(pooling, box).add(place, note, entry.weights, one_sample);
  return entry;
}

}  // namespace roi_ops::cuda
