// The root of libroi_ops.so: the namespace that each family adds its operators to.
#include <torch/library.h>

TORCH_LIBRARY(roi_ops, library) {
  static_cast<void>(library);
}

// The public header calls this, so that no linker takes the library for unused.
extern "C" C10_EXPORT void roi_ops_keep_linked() {}
