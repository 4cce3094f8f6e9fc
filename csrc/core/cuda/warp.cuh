// Vectorized loads and stores, and warp-level scans and reductions.
#pragma once

#include <cstring>
#include <numeric>
#include <type_traits>

#include "core/dtype.h"
#include "core/facts.h"
#include "core/portable.h"

namespace roi_ops::cuda {

using select::kWarp;

constexpr int kLineBytes = 128;
constexpr unsigned kAllLanes = 0xffffffff;

// A byte in the low bits of this float32 adds its value, which is cheaper than the conversion instruction.
constexpr unsigned kTwoToThe23 = 0x4b000000;

template <class S>
__device__ __forceinline__ Compute<S> widened(S value) {
  if constexpr (std::is_same_v<S, c10::BFloat16>) {
    return __uint_as_float(static_cast<unsigned>(value.x) << 16);  // cheaper than the conversion instruction
  } else if constexpr (std::is_same_v<S, uint8_t>) {
    return __uint_as_float(kTwoToThe23 | value) - __uint_as_float(kTwoToThe23);
  } else {
    return static_cast<Compute<S>>(value);
  }
}

// N values that move with one instruction, or with several of 16 bytes.
template <class S, int N>
struct alignas(std::gcd(sizeof(S) * N, 16)) Pack {
  S values[N];

  __device__ Compute<S> operator[](int k) const { return widened(values[k]); }
};

// Sixteen bytes as they were loaded. Typed as 16-bit values, they would be unpacked at once, which stalls until the
// load arrives and so delays the next load.
template <class S>
struct RawPack {
  uint4 bits;

  __device__ Compute<S> operator[](int k) const {
    Pack<std::conditional_t<sizeof(S) == 2, uint32_t, S>, sizeof(S) == 8 ? 2 : 4> words;
    memcpy(&words, &bits, sizeof(bits));
    if constexpr (std::is_same_v<S, c10::BFloat16>) {
      return __uint_as_float(k % 2 == 0 ? words.values[k / 2] << 16 : words.values[k / 2] & 0xffff0000U);
    } else if constexpr (sizeof(S) == 2) {
      return S(static_cast<uint16_t>(words.values[k / 2] >> k % 2 * 16), S::from_bits());
    } else {
      return words.values[k];
    }
  }
};

// Four bytes, which give sixteen of results.
template <>
struct RawPack<uint8_t> {
  uint32_t bits;

  __device__ float operator[](int k) const {
    return __uint_as_float(__byte_perm(bits, kTwoToThe23, 0x7440 + k)) - __uint_as_float(kTwoToThe23);
  }
};

template <>
struct RawPack<BoolByte> {
  uint32_t bits;

  __device__ float operator[](int k) const { return (bits & 0xffU << 8 * k) != 0 ? 1 : 0; }
};

// The type whose accesses the compiler keeps in one piece.
template <size_t Bytes>
using Word = std::conditional_t<
    (Bytes >= 16), uint4,
    std::conditional_t<Bytes == 8, uint2,
                       std::conditional_t<Bytes == 4, uint32_t, std::conditional_t<Bytes == 2, uint16_t, uint8_t>>>>;

// The nearest cache that may serve a load from global memory.
// ReadOnly: for data that nothing writes while the kernel runs. Under dependent launch, that rules out whatever the
// previous kernel writes.
// L2: for data that other blocks of the same kernel write.
enum class Cache : int8_t { ReadOnly, L1, L2 };

template <Cache From, class Bits, class S>
__device__ __forceinline__ Bits load_word(const S* from) {
  const auto* address = reinterpret_cast<const Bits*>(from);
  if constexpr (!std::is_same_v<S, BoolByte>) {  // nvcc 13.0 fails on this hint for a struct of one byte
    __builtin_assume(__isGlobal(address));
  }
  return From == Cache::ReadOnly ? __ldg(address) : From == Cache::L1 ? *address : __ldcg(address);
}

template <Cache From = Cache::ReadOnly, class S>
__device__ __forceinline__ RawPack<S> load_raw(const S* from) {
  return {load_word<From, decltype(RawPack<S>::bits)>(from)};
}

template <int N, Cache From = Cache::ReadOnly, class S>
__device__ __forceinline__ Pack<S, N> load_pack(const S* from) {
  static_assert(sizeof(S) * N <= 16);
  const auto word = load_word<From, Word<sizeof(S) * N>>(from);
  Pack<S, N> pack;
  memcpy(&pack, &word, sizeof(word));
  return pack;
}

template <Cache Into>
__device__ __forceinline__ void prefetch(const void* address) {
  if constexpr (Into == Cache::L1) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
  } else {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
  }
}

// N values that lie `step` apart. Only `count` of them exist, and the last is repeated.
template <int N, Cache From = Cache::ReadOnly, class S>
__device__ __forceinline__ Pack<S, N> load_strided(const S* from, int64_t step, int count) {
  Pack<S, N> pack;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    pack.values[k] = load_pack<1, From>(from + lesser(k, count - 1) * step).values[0];
  }
  return pack;
}

template <class S, int N, class T>
__device__ __forceinline__ Pack<S, N> packed_as(const T* values) {
  Pack<S, N> pack;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    pack.values[k] = static_cast<S>(values[k]);
  }
  return pack;
}

// To global memory.
template <int N, class S, class T>
__device__ __forceinline__ void store_pack(S* to, const T* values) {
  const Pack<S, N> pack = packed_as<S, N>(values);
  Word<sizeof(pack)> words[sizeof(pack) / sizeof(Word<sizeof(pack)>)];
  memcpy(words, &pack, sizeof(pack));
#pragma unroll
  for (size_t k = 0; k < sizeof(words) / sizeof(words[0]); ++k) {
    __stcg(reinterpret_cast<Word<sizeof(pack)>*>(to) + k, words[k]);
  }
}

template <class T, int N>
__device__ __forceinline__ void set_to_zero(T (&values)[N]) {
#pragma unroll
  for (T& value : values) {
    value = 0;
  }
}

// Division by way of a reciprocal, which is exact for numbers below 2^20.
struct SmallDivisor {
  int divisor;
  float reciprocal;

  __device__ explicit SmallDivisor(int value) : divisor(value), reciprocal(inverse(value)) {}
  __device__ static float inverse(int value) { return __fdividef(1, static_cast<float>(value)); }

  // Returns the remainder, and leaves the quotient in `number`.
  __device__ int take(int& number) const {
    const int whole = number;
    number = static_cast<int>((static_cast<float>(whole) + 0.5F) * reciprocal);
    return whole - number * divisor;
  }
};

__device__ __forceinline__ int lane_id() {
  return static_cast<int>(threadIdx.x % kWarp);
}

// How many of the lanes before this one are set in `votes`.
__device__ __forceinline__ int votes_before(unsigned votes) {
  return __popc(votes & ((1U << lane_id()) - 1));
}

// The sum of `value` over this lane and those before it.
__device__ __forceinline__ int inclusive_scan(int value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, value, distance);
    value += lane_id() >= distance ? earlier : 0;
  }
  return value;
}

// The least range that holds those of all lanes.
__device__ __forceinline__ Range hull_across_lanes(Range range) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    range = {lesser(range.begin, __shfl_xor_sync(kAllLanes, range.begin, distance)),
             greater(range.end, __shfl_xor_sync(kAllLanes, range.end, distance))};
  }
  return range;
}

// A reduce-scatter over each group of Lanes neighbouring lanes, in a fixed order. Afterwards lane l of a group holds
// the sums from l * Count / Lanes on, at the start of `values`. With one value, every lane holds its sum.
template <int Count, int Lanes, class T>
__device__ __forceinline__ void sum_across_lanes(T* values) {
  if constexpr (Lanes > 1) {
    const bool upper = (threadIdx.x & (Lanes / 2)) != 0;
    if constexpr (Count == 1) {
      values[0] += __shfl_xor_sync(kAllLanes, values[0], Lanes / 2);
    }
#pragma unroll
    for (int k = 0; k < Count / 2; ++k) {
      const T kept = upper ? values[k + Count / 2] : values[k];
      const T traded = upper ? values[k] : values[k + Count / 2];
      values[k] = kept + __shfl_xor_sync(kAllLanes, traded, Lanes / 2);
    }
    sum_across_lanes<(Count + 1) / 2, Lanes / 2>(values);
  }
}

}  // namespace roi_ops::cuda
