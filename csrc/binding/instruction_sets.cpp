#include "core/cpu/engines.h"

#include <ATen/Version.h>

namespace roi_ops::cpu {

// Each is defined by its own build of common/entry_points.cpp.
namespace DEFAULT {
extern const Engines kEngines;
}
namespace AVX2 {
extern const Engines kEngines;
}
namespace AVX512 {
extern const Engines kEngines;
}

namespace {

constexpr const Engines* kBuilt[] = {
    &DEFAULT::kEngines,
#ifdef ROI_OPS_WITH_AVX
    &AVX2::kEngines,
    &AVX512::kEngines,
#endif
};

const Engines& choose_engines() {
  const std::string capability = at::get_cpu_capability();
  for (const Engines* candidate : kBuilt) {
    if (capability == candidate->instruction_set) {
      return *candidate;
    }
  }
  return DEFAULT::kEngines;
}

}  // namespace

const Engines& engines() {
  static const Engines& chosen = choose_engines();
  return chosen;
}

std::vector<std::string> built_instruction_sets() {
  std::vector<std::string> names;
  for (const Engines* built : kBuilt) {
    names.emplace_back(built->instruction_set);
  }
  return names;
}

}  // namespace roi_ops::cpu
