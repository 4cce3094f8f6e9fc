// ATen's vectors, loaded from and stored to any feature type.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include <algorithm>

#include "core/dtype.h"
#include "core/portable.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

template <class T>
using Vec = at::vec::Vectorized<T>;

template <class T>
constexpr int kLanes = Vec<T>::size();

#if defined(CPU_CAPABILITY_AVX512) || defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = 16;
#endif

// An integer as wide as T, so that a vector of them lines up with a Vec<T>.
template <class T>
using LaneInt = at::vec::int_same_size_t<T>;

// ATen converts bytes a whole register at a time, which is four vectors of float32.
ROI_OPS_INLINE Vec<float> load_bytes(const uint8_t* from) {
#if defined(CPU_CAPABILITY_AVX512)
  return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(CPU_CAPABILITY_AVX2)
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  float values[kLanes<float>];
  std::copy_n(from, kLanes<float>, values);
  return Vec<float>::loadu(values);
#endif
}

// The values are whole bytes.
ROI_OPS_INLINE void store_bytes(uint8_t* to, Vec<float> values) {
#if defined(CPU_CAPABILITY_AVX512)
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(_mm512_cvttps_epi32(values)));
#elif defined(CPU_CAPABILITY_AVX2)
  const __m256i words = _mm256_cvttps_epi32(values);
  const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  _mm_storel_epi64(reinterpret_cast<__m128i*>(to), _mm_packus_epi16(halves, halves));
#else
  float lanes[kLanes<float>];
  values.store(lanes);
  std::transform(lanes, lanes + kLanes<float>, to, [](float lane) { return static_cast<uint8_t>(lane); });
#endif
}

template <class S>
ROI_OPS_INLINE Vec<Compute<S>> load_lanes(const S* from) {
  if constexpr (std::is_same_v<S, Compute<S>>) {
    return Vec<S>::loadu(from);
  } else if constexpr (std::is_same_v<S, uint8_t>) {
    return load_bytes(from);
  } else if constexpr (std::is_same_v<S, BoolByte>) {
    return at::vec::clamp_max(load_bytes(&from->byte), Vec<float>(1));
  } else {
    Vec<float> values;
    at::vec::load_to_float(from, values);
    return values;
  }
}

template <class S>
ROI_OPS_INLINE void store_lanes(S* to, Vec<Compute<S>> values) {
  if constexpr (std::is_same_v<S, Compute<S>>) {
    values.store(to);
  } else if constexpr (sizeof(S) == 1) {
    store_bytes(reinterpret_cast<uint8_t*>(to), values);
  } else {
    S narrowed[2 * kLanes<float>];
    at::vec::convert_from_float<S>(values, values).store(narrowed);
    std::memcpy(to, narrowed, sizeof(narrowed) / 2);
  }
}

template <class T>
ROI_OPS_INLINE Vec<T> argmax_mask(int number, const LaneInt<T>* argmax) {
  return at::vec::cast<T>(Vec<LaneInt<T>>::loadu(argmax) == Vec<LaneInt<T>>(number));
}

// The lanes in which `value` is greater than `best`, or is the first NaN.
template <class T>
ROI_OPS_INLINE Vec<T> beats(Vec<T> value, Vec<T> best) {
  return (value > best) | ((value != value) & (best == best));  // NOLINT(misc-redundant-expression): tests for NaN
}

// Takes `value` and its `label` in those lanes.
template <class T>
ROI_OPS_INLINE void keep_greater(Vec<T>& best, Vec<T>& best_label, Vec<T> value, Vec<T> label) {
#ifdef CPU_CAPABILITY_AVX512
  // ATen's comparisons expand each mask to a vector and back, which takes three times as long.
  if constexpr (std::is_same_v<T, float>) {
    const __mmask16 wins =
        _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(best, best, _CMP_ORD_Q), value, best, _CMP_NLE_UQ);
    best = _mm512_mask_blend_ps(wins, best, value);
    best_label = _mm512_mask_blend_ps(wins, best_label, label);
    return;
  }
#endif
  const Vec<T> wins = beats(value, best);
  best = Vec<T>::blendv(best, value, wins);
  best_label = Vec<T>::blendv(best_label, label, wins);
}

// Covers `lanes` (at least one vector) with calls body(first lane, integral_constant<vectors>), in groups of up to Most
// vectors. A ragged end is covered by a vector that overlaps the one before.
template <class T, int Most, class Body>
ROI_OPS_INLINE void for_each_vector_group(int lanes, const Body& body, int first = 0) {
  if constexpr (Most > 1) {
    for (; first + Most * kLanes<T> <= lanes; first += Most * kLanes<T>) {
      body(first, std::integral_constant<int, Most>{});
    }
    for_each_vector_group<T, Most / 2>(lanes, body, first);
  } else {
    for (; first < lanes; first += kLanes<T>) {
      body(lesser(first, lanes - kLanes<T>), std::integral_constant<int, 1>{});
    }
  }
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
