// torch's threads. at::parallel_for is inline, so it would run on the OpenMP runtime of our compiler, or on none.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace roi_ops::cpu {

// 1 inside a parallel_for.
int64_t available_threads();

// Shares [0, count) out as calls body(begin, end), with a thread for every `grain` at most. Rethrows the first error.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

}  // namespace roi_ops::cpu
