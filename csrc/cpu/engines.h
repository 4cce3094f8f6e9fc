// The CPU engines. Each file in cpu/engines is compiled once for every instruction set, into a namespace of that name.
#pragma once

#include <c10/core/ScalarType.h>

#include <string>
#include <vector>

#include "geometry/pooling.h"
#include "geometry/scores.h"
#include "geometry/windows.h"

namespace roi_ops::cpu {

struct Engines {
  const char* instruction_set;
  void (*pool_forward)(const Pooling&, c10::ScalarType);
  void (*pool_backward)(const Pooling&, c10::ScalarType);
  // The pointer is to a contiguous tensor in the compute type, of the shape of the offsets or else of the boxes.
  void (*box_gradient)(const Pooling&, void*, c10::ScalarType);
  void (*box_tangent)(const Pooling&, const void*, c10::ScalarType);
  void (*windows_forward)(const Windows<int64_t>&, c10::ScalarType);
  void (*windows_transpose)(const Windows<int64_t>&, c10::ScalarType);
  // Divides each pixel of the image by the number of windows that read it. The result may be the image itself.
  void (*divide_by_cover)(const Windows<int64_t>&, void*, c10::ScalarType);
  void (*sum_scores)(const ScoreSums&, c10::ScalarType);
};

// The widest set that this build has and that ATen uses, so that ATEN_CPU_CAPABILITY governs both.
const Engines& engines();

std::vector<std::string> built_instruction_sets();

}  // namespace roi_ops::cpu
