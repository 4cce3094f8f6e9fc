// The entry points of one instruction set.
#pragma once

#include "cpu/engines.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

void pool_forward(const Pooling& pooling, c10::ScalarType dtype);
void pool_backward(const Pooling& pooling, c10::ScalarType dtype);
void box_gradient(const Pooling& pooling, void* result, c10::ScalarType dtype);
void box_tangent(const Pooling& pooling, const void* tangent, c10::ScalarType dtype);
void windows_forward(const Windows<int64_t>& call, c10::ScalarType dtype);
void windows_transpose(const Windows<int64_t>& call, c10::ScalarType dtype);
void divide_by_cover(const Windows<int64_t>& call, void* result, c10::ScalarType dtype);
void sum_scores(const ScoreSums& sums, c10::ScalarType dtype);

extern const Engines kEngines;

}  // namespace roi_ops::cpu::CPU_CAPABILITY
