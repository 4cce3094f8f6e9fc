// A vector of boxes. The compiler's own vectors take the operators of scalars, so iou/geometry.h serves them too.
#pragma once

#include <cstring>
#include <type_traits>

#include "iou/geometry.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

#if defined(CPU_CAPABILITY_AVX512)
constexpr int kBoxVectorBytes = 64;
#elif defined(CPU_CAPABILITY_AVX2)
constexpr int kBoxVectorBytes = 32;
#else
constexpr int kBoxVectorBytes = 16;
#endif

using FloatLanes = float __attribute__((vector_size(kBoxVectorBytes)));
using DoubleLanes = double __attribute__((vector_size(kBoxVectorBytes)));

template <class T>
struct BoxLanes {
  using Vector = std::conditional_t<std::is_same_v<T, float>, FloatLanes, DoubleLanes>;
  static constexpr int kCount = kBoxVectorBytes / sizeof(T);

  UprightIouBox<Vector> boxes;

  // The same box in every lane.
  ROI_OPS_INLINE explicit BoxLanes(const UprightIouBox<T>& box = empty_box<UprightIouBox<T>>())
      : boxes{box.x1 - Vector{}, box.y1 - Vector{}, box.x2 - Vector{}, box.y2 - Vector{}, box.area - Vector{}} {}

  ROI_OPS_INLINE void set(int lane, const UprightIouBox<T>& box) {
    boxes.x1[lane] = box.x1;
    boxes.y1[lane] = box.y1;
    boxes.x2[lane] = box.x2;
    boxes.y2[lane] = box.y2;
    boxes.area[lane] = box.area;
  }
};

// `mask` is the result of comparing vectors.
template <class Mask>
ROI_OPS_INLINE bool any_lane(Mask mask) {
  uint64_t words[sizeof(Mask) / sizeof(uint64_t)];
  std::memcpy(words, &mask, sizeof(words));
  uint64_t any = 0;
  for (const uint64_t word : words) {
    any |= word;
  }
  return any != 0;
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
