// The CUDA engines. They queue work on the current stream of the current device and never wait for it.
#pragma once

#include <c10/core/ScalarType.h>

#include "geometry/pooling.h"
#include "geometry/scores.h"
#include "geometry/windows.h"

namespace roi_ops::cuda {

void pool_forward(const Pooling& pooling, c10::ScalarType dtype);
void pool_backward(const Pooling& pooling, c10::ScalarType dtype);
void box_gradient(const Pooling& pooling, void* result, c10::ScalarType dtype);
void box_tangent(const Pooling& pooling, const void* tangent, c10::ScalarType dtype);
void windows_forward(const Windows<int64_t>& call, c10::ScalarType dtype);
void windows_transpose(const Windows<int64_t>& call, c10::ScalarType dtype);
void divide_by_cover(const Windows<int64_t>& call, void* result, c10::ScalarType dtype);
void sum_scores(const ScoreSums& sums, c10::ScalarType dtype);

// Parts of the above that have files of their own. The first returns whether the call suited it.
bool try_pool_planes(const Pooling& pooling, c10::ScalarType dtype);
void pool_backward_general(const Pooling& pooling, c10::ScalarType dtype);

}  // namespace roi_ops::cuda
