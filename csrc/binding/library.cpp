// The root of libroi_ops.so: the namespace that the files in ops/ add their operators to, and the exported symbols.
#include "binding/library.h"

#include <torch/library.h>

#include "core/cpu/engines.h"
#include "core/variants.h"

TORCH_LIBRARY(roi_ops, library) {
  static_cast<void>(library);
}

// The public header calls this, so that no linker takes the library for unused.
extern "C" C10_EXPORT void roi_ops_keep_linked() {}

namespace roi_ops {

CpuFacts cpu_facts() {
  return {cpu::engines().instruction_set, cpu::built_instruction_sets()};
}

std::vector<std::string> kernel_variants() {
  return select::all_variants();
}

}  // namespace roi_ops
