// The Python module. Importing it loads libroi_ops.so, which registers the operators and is itself free of Python.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "binding/library.h"
#include "paste/geometry.h"
#include "regions/geometry/pooling.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("cpu_capability", [] { return roi_ops::cpu_facts().instruction_set; });
  module.def("cpu_capabilities", [] { return roi_ops::cpu_facts().built_instruction_sets; });
  module.def("kernel_variants", roi_ops::kernel_variants);
  module.attr("MAX_BINS") = roi_ops::kMaxBins;
  module.attr("MAX_COUNT") = roi_ops::kMaxCount;
  module.attr("MAX_MAPS") = roi_ops::kMaxMaps;
  module.attr("MAX_MAP_SIDE") = roi_ops::kMaxMapSide;
  module.attr("MAX_MASK_SIDE") = roi_ops::kMaxMaskSide;
  module.attr("MAX_SAMPLING_RATIO") = roi_ops::kMaxSamplingRatio;
}
