// The Python module. Importing it loads libroi_ops.so, which registers the operators and is itself free of Python.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "library.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("cpu_capability", [] { return roi_ops::cpu_facts().instruction_set; });
  module.def("cpu_capabilities", [] { return roi_ops::cpu_facts().built_instruction_sets; });
  module.def("kernel_variants", roi_ops::kernel_variants);
}
