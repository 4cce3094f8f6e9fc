// Threads for tasks of uneven size.
#pragma once

#include <algorithm>
#include <atomic>

#include "core/cpu/threads.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

// Calls body(task, state) for each task. A thread takes the next task when it is free, and has a State of its own.
template <class State, class Body>
void run_tasks(int64_t count, const Body& body) {
  std::atomic<int64_t> next = 0;
  parallel_for(std::min(count, available_threads()), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    State state;
    for (int64_t task = next++; task < count; task = next++) {
      body(task, state);
    }
  });
}

}  // namespace roi_ops::cpu::CPU_CAPABILITY
