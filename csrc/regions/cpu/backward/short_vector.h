// Vectors for tiles of very few channels. Padded to a whole Vec<T>, such a tile would be up to 16 times as large.
#pragma once

#include <cstring>

#include "core/cpu/vector.h"
#include "regions/plan/cpu.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

using FourFloats = float __attribute__((vector_size(4 * sizeof(float))));
using FourDoubles = double __attribute__((vector_size(4 * sizeof(double))));

// As much of Vec<T> as an average needs.
template <class T, int Lanes>
struct ShortVec {
  using Values =
      std::conditional_t<Lanes == 1, T, std::conditional_t<std::is_same_v<T, float>, FourFloats, FourDoubles>>;
  static_assert(sizeof(Values) == Lanes * sizeof(T));

  Values values;

  ShortVec() = default;
  explicit ShortVec(T value) : values(value - Values{}) {}

  static ShortVec loadu(const T* from) {
    ShortVec loaded;
    std::memcpy(&loaded.values, from, sizeof(Values));
    return loaded;
  }

  void store(T* to) const { std::memcpy(to, &values, sizeof(Values)); }

  friend ShortVec operator*(ShortVec a, ShortVec b) {
    a.values *= b.values;
    return a;
  }

  friend ShortVec fmadd(ShortVec a, ShortVec b, ShortVec sum) {
    sum.values += a.values * b.values;
    return sum;
  }
};

constexpr int kMostVectors = 8;  // in a group, which stays in registers

// Calls body(first lane, integral_constant<vectors>, a zero of their type) to cover the lanes of select::tile_lanes.
template <class T, class Body>
ROI_OPS_INLINE void for_each_tile_group(int lanes, const Body& body) {
  constexpr std::integral_constant<int, 1> kOne;
  if (lanes == 3 * kLanes<T>) {  // such as 21 classes, which would otherwise go over their taps twice
    body(0, std::integral_constant<int, 3>{}, Vec<T>(0));
  } else if (lanes >= kLanes<T>) {
    for_each_vector_group<T, kMostVectors>(
        lanes, [&](int first, auto vectors) C10_ALWAYS_INLINE_ATTRIBUTE { body(first, vectors, Vec<T>(0)); });
  } else if (lanes == 1) {
    body(0, kOne, ShortVec<T, 1>(0));
  } else if constexpr (select::kShortLanes < kLanes<T>) {
    body(0, kOne, ShortVec<T, select::kShortLanes>(0));
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
