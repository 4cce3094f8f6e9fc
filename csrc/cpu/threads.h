// torch's threads. at::parallel_for is inline, so it would run on the OpenMP runtime of our compiler, or on none.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace roi_ops::cpu {

// The elements that are worth a thread, as in torch.
constexpr int64_t kGrain = 32768;

// Keeps the loops of a call on this thread if both of its tensors are small. Waking threads would cost more than they
// save, and OpenMP hangs in a process that is forked after its threads have started.
class SerialIfSmall {
 public:
  SerialIfSmall(int64_t input_elements, int64_t result_elements);
  ~SerialIfSmall();
  SerialIfSmall(const SerialIfSmall&) = delete;
  SerialIfSmall& operator=(const SerialIfSmall&) = delete;

 private:
  bool was_serial_;
};

// 1 inside a parallel_for, for a small call, and in the child of a process whose threads we have used.
int64_t available_threads();

// Shares [0, count) out as calls body(begin, end), with a thread for every `grain` at most. Rethrows the first error.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

}  // namespace roi_ops::cpu
