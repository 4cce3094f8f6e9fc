#include "core/cpu/memory.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "binding/backends.h"

namespace roi_ops::cpu {

void prefer_huge_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // only advice: a refusal changes nothing
  }
}

int64_t l2_cache_bytes() {
  static const int64_t bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10);
  return bytes;
}

void* Scratch::reserve_bytes(size_t bytes) {
  if (bytes > capacity_) {
    memory_.reset();
    capacity_ = 0;
    memory_ = shared(c10::GetCPUAllocator()->allocate(bytes));
    capacity_ = bytes;
    prefer_huge_pages(memory_.get(), bytes);
  }
  return memory_.get();
}

void* Scratch::zero_bytes(size_t bytes) {
  return bytes > capacity_ ? std::memset(reserve_bytes(bytes), 0, bytes) : memory_.get();
}

}  // namespace roi_ops::cpu
