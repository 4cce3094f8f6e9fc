// Large blocks of host memory. The binding defines these functions.
#pragma once

#include <c10/macros/Export.h>

#include <cstdint>
#include <memory>

namespace roi_ops::cpu {

// Asks the kernel to back a fresh block with huge pages. Faulting it in 4 KB at a time would cost more than pooling.
void prefer_huge_pages(void* data, size_t bytes);

// Of one core. At least 512 KB, which also stands in where the C library does not know.
int64_t l2_cache_bytes();

// Uninitialised, aligned working memory that grows on demand and forgets its contents when it does.
class Scratch {
 public:
  template <class T>
  T* reserve(int64_t count) {
    return static_cast<T*>(reserve_bytes(static_cast<size_t>(count) * sizeof(T)));
  }

  // The same, for a caller that leaves zeros behind. Only fresh memory is cleared.
  template <class T>
  T* zeros(int64_t count) {
    return static_cast<T*>(zero_bytes(static_cast<size_t>(count) * sizeof(T)));
  }

 private:
  C10_EXPORT void* reserve_bytes(size_t bytes);
  C10_EXPORT void* zero_bytes(size_t bytes);

  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
};

}  // namespace roi_ops::cpu
