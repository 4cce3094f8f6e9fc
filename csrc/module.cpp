// The Python module. It uses no symbol of torch, and so serves whichever libroi_ops.so has been loaded before it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "binding/library.h"
#include "paste/geometry.h"
#include "regions/geometry/pooling.h"

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("cpu_capability", roi_ops::instruction_set_in_use);
  module.def("cpu_capabilities", roi_ops::built_instruction_sets);
  module.def("window_settings_error", roi_ops::window_settings_error);
  module.attr("FAR_AWAY") = roi_ops::kFarAway;
  module.attr("MAX_BINS") = roi_ops::kMaxBins;
  module.attr("MAX_COUNT") = roi_ops::kMaxCount;
  module.attr("MAX_MAPS") = roi_ops::kMaxMaps;
  module.attr("MAX_MAP_SIDE") = roi_ops::kMaxMapSide;
  module.attr("MAX_MASK_SIDE") = roi_ops::kMaxMaskSide;
  module.attr("MAX_SAMPLING_RATIO") = roi_ops::kMaxSamplingRatio;
}
