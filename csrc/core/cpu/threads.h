// torch's threads. at::parallel_for is inline, so it would run on the OpenMP runtime of our compiler, or on none.
#pragma once

#include <c10/macros/Export.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace roi_ops::cpu {

// With `is_serial`, this thread runs all the loops of `work` itself.
void run_serial_if(bool is_serial, c10::function_ref<void()> work);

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

// 1 inside a parallel_for and in serial work.
C10_EXPORT int64_t available_threads();

// Shares [0, count) out as calls body(begin, end), with a thread for every `grain` at most. Rethrows the first error.
C10_EXPORT void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

// The same with a call body(index) for each index.
template <class Body>
void parallel_each(int64_t count, int64_t grain, const Body& body) {
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      body(index);
    }
  });
}

}  // namespace roi_ops::cpu
