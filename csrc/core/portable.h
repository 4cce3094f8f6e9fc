// What lets geometry compile for the host, for each instruction set and for CUDA.
//
// Every file is built without floating-point contraction: a fused multiply-add would move coordinates across floor,
// ceil and border tests. The engines fuse explicitly, in their sums only.
#pragma once

#include <cmath>
#include <cstdint>

// Forced inlining leaves no shared copy through which the linker could hand AVX code to the baseline path.
#ifdef __CUDACC__
#define ROI_OPS_INLINE __host__ __device__ __forceinline__
#else
#define ROI_OPS_INLINE inline __attribute__((always_inline))
#endif

// On CUDA a loop over registers must be unrolled. Copies of a loop off the common path only lengthen the build.
#ifdef __CUDA_ARCH__
#define ROI_OPS_UNROLL _Pragma("unroll")
#define ROI_OPS_NO_UNROLL _Pragma("unroll 1")
#else
#define ROI_OPS_UNROLL
#define ROI_OPS_NO_UNROLL
#endif

// Moves a branch out of the way of the common path.
#define ROI_OPS_RARELY(condition) (__builtin_expect(static_cast<bool>(condition), 0) != 0)

namespace roi_ops {

constexpr int kMaxCount = 1 << 28;  // of boxes, images or channels

// std::min, std::max and std::clamp are host functions.
template <class T>
ROI_OPS_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
ROI_OPS_INLINE constexpr T greater(T a, T b) {
  return b > a ? b : a;
}

// NaN gives `low`, so the result is always safe to convert to an integer.
template <class T>
ROI_OPS_INLINE constexpr T clamped(T value, T low, T high) {
  return lesser(greater(low, value), high);
}

template <class T>
ROI_OPS_INLINE constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// Hides a pointer's origin from the compiler, which would otherwise redo its arithmetic for each access.
template <class Value>
ROI_OPS_INLINE Value* opaque_pointer(Value* pointer) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(pointer));
#else
  asm("" : "+r"(pointer));
#endif
  return pointer;
}

// The half-open interval [begin, end).
struct Range {
  int begin;
  int end;

  ROI_OPS_INLINE int size() const { return end - begin; }
  ROI_OPS_INLINE bool empty() const { return end <= begin; }
  ROI_OPS_INLINE bool contains(int value) const { return value >= begin && value < end; }
  ROI_OPS_INLINE Range operator&(Range other) const { return {greater(begin, other.begin), lesser(end, other.end)}; }
};

// A value for each spatial axis.
template <class T>
struct PerAxis {
  T y;
  T x;
};

enum class Dim : int8_t { Y, X };

template <class T>
ROI_OPS_INLINE T along(Dim dim, const PerAxis<T>& pair) {
  return dim == Dim::Y ? pair.y : pair.x;
}

}  // namespace roi_ops
