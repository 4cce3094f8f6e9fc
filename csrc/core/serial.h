// When work on the CPU is worth threads.
#pragma once

#include <algorithm>
#include <cstdint>

namespace roi_ops::select {

// The elements that are worth a thread, as in torch.
constexpr int64_t kGrain = 32768;

// For a small call, waking threads would cost more than they save. Nor may it start OpenMP's threads where torch's own
// small operators would not, since a process that is forked afterwards would hang.
inline bool is_serial(int64_t input_elements, int64_t result_elements) {
  return std::max(input_elements, result_elements) <= kGrain;
}

}  // namespace roi_ops::select
