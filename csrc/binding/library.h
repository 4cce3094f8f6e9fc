// What libroi_ops.so tells the Python module about itself. C++ users have roi_ops/include instead.
#pragma once

#include <c10/macros/Export.h>

#include <string>
#include <vector>

namespace roi_ops {

C10_EXPORT std::vector<std::string> built_instruction_sets();
C10_EXPORT std::string instruction_set_in_use();

}  // namespace roi_ops
