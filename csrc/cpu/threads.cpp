#include "cpu/threads.h"

#include <ATen/Parallel.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>
#include <exception>

namespace roi_ops::cpu {
namespace {

// OpenMP keeps a pool for each calling thread. A child inherits the record of it, but not its threads.
thread_local bool serial = false;
thread_local bool has_pool = false;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { serial = serial || has_pool; });

struct Loop {
  c10::function_ref<void(int64_t, int64_t)> body;
  std::atomic<bool> failed = false;
  std::exception_ptr error = nullptr;
};

// torch's C interface would turn an exception into a bare code.
void run_share(int64_t begin, int64_t end, void* context) {
  Loop& loop = *static_cast<Loop*>(context);
  try {
    loop.body(begin, end);
  } catch (...) {
    if (!loop.failed.exchange(true)) {
      loop.error = std::current_exception();
    }
  }
}

}  // namespace

SerialScope::SerialScope(bool is_serial) : was_serial_(serial) {
  serial = serial || is_serial;
}

SerialScope::~SerialScope() {
  serial = was_serial_;
}

int64_t available_threads() {
  return serial || at::in_parallel_region() ? 1 : at::get_num_threads();
}

void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  if (count <= grain || available_threads() == 1) {
    return count > 0 ? body(0, count) : void();
  }
  has_pool = true;
  Loop loop = {body};
  const AOTITorchError status = torch_parallel_for(0, count, grain, run_share, &loop);
  if (loop.error) {
    std::rethrow_exception(loop.error);
  }
  TORCH_CHECK(status == AOTI_TORCH_SUCCESS, "torch could not start its threads");
}

}  // namespace roi_ops::cpu
