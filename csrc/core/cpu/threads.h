// torch's threads. at::parallel_for is inline, so it would run on the OpenMP runtime of our compiler, or on none.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace roi_ops::cpu {

// While it lives, and if `is_serial`, this thread runs all its loops itself.
class SerialScope {
 public:
  explicit SerialScope(bool is_serial);
  ~SerialScope();
  SerialScope(const SerialScope&) = delete;
  SerialScope& operator=(const SerialScope&) = delete;

 private:
  bool was_serial_;
};

// Spans a call of an operator. After a fork it keeps ATen's own loops, such as those of copies, off the lost threads.
class ForkScope {
 public:
  ForkScope();
  ~ForkScope();
  ForkScope(const ForkScope&) = delete;
  ForkScope& operator=(const ForkScope&) = delete;

 private:
  bool is_outermost_;
};

// 1 inside a parallel_for and in a SerialScope.
int64_t available_threads();

// Shares [0, count) out as calls body(begin, end), with a thread for every `grain` at most. Rethrows the first error.
void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

}  // namespace roi_ops::cpu
