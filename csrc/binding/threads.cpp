#include "core/cpu/threads.h"

#include <ATen/Parallel.h>
#include <c10/core/thread_pool.h>
#include <c10/util/ScopeExit.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <torch/csrc/stable/c/shim.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <sstream>
#include <utility>

// Of the OpenMP runtime that torch has loaded. Unlike at::set_num_threads, it affects only the calling thread.
extern "C" [[gnu::weak]] void omp_set_num_threads(int count);

namespace roi_ops::cpu {
namespace {

thread_local bool serial = false;

// Whether this thread has come through a fork. Linux also knows of one that preceded the loading of this library.
bool came_through_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC
  if (syscall(SYS_gettid) != getpid()) {
    return false;
  }
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  std::istringstream after_name(status.substr(status.rfind(')') + 1));
  std::string skipped;
  unsigned flags = 0;
  after_name >> skipped >> skipped >> skipped >> skipped >> skipped >> skipped >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

// OpenMP keeps a pool for each calling thread. The thread that forks takes the record of its pool into the child, but
// not the threads, and would wait for them for ever. Whether torch had made one cannot be known, so in a child that
// thread hands its loops to a new one. The helper is never deleted: a later child could not join its thread.
thread_local bool forked = came_through_fork();
thread_local c10::ThreadPool* helper = nullptr;
thread_local int threads_outside_scope = 0;  // while a ForkScope has set the count to 1
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  forked = true;
  helper = nullptr;
});

void run_on_helper(c10::function_ref<void()> work) {
  if (helper == nullptr) {
    helper = new c10::ThreadPool(1);
  }
  helper->run([work, threads = static_cast<int>(available_threads())] {
    if (at::get_num_threads() != threads) {  // OpenMP keeps this for each thread too
      at::set_num_threads(threads);
    }
    work();
  });
  helper->waitWorkComplete();
}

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

void run_serial_if(bool is_serial, c10::function_ref<void()> work) {
  const auto restore = c10::make_scope_exit([was = std::exchange(serial, serial || is_serial)] { serial = was; });
  work();
}

ForkScope::ForkScope() : is_outermost_(forked && threads_outside_scope == 0 && omp_set_num_threads != nullptr) {
  if (is_outermost_) {
    threads_outside_scope = at::get_num_threads();
    omp_set_num_threads(1);
  }
}

ForkScope::~ForkScope() {
  if (is_outermost_) {
    omp_set_num_threads(std::exchange(threads_outside_scope, 0));
  }
}

int64_t available_threads() {
  return serial || at::in_parallel_region() ? 1 : std::max(at::get_num_threads(), threads_outside_scope);
}

void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  if (count <= grain || available_threads() == 1) {
    return count > 0 ? body(0, count) : void();
  }
  Loop loop = {body};
  AOTITorchError status = AOTI_TORCH_FAILURE;
  const auto run = [&] { status = torch_parallel_for(0, count, grain, run_share, &loop); };
  forked ? run_on_helper(run) : run();
  if (loop.error) {
    std::rethrow_exception(loop.error);
  }
  TORCH_CHECK(status == AOTI_TORCH_SUCCESS, "torch could not start its threads");
}

}  // namespace roi_ops::cpu
