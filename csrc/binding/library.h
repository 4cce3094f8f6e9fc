// What libroi_ops.so tells the Python module about itself. C++ users have roi_ops/include instead.
#pragma once

#include <c10/macros/Export.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace roi_ops {

C10_EXPORT std::vector<std::string> built_instruction_sets();
C10_EXPORT std::string instruction_set_in_use();

// Why no input would suit these settings of the window operators, or an empty string.
using Ints = std::vector<int64_t>;
C10_EXPORT std::string window_settings_error(const Ints& kernel_size, const std::optional<Ints>& padding,
                                             const Ints& stride, const Ints& dilation,
                                             const std::optional<Ints>& padding_after, const std::string& padding_mode);

}  // namespace roi_ops
