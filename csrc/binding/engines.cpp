#include "binding/engines.h"

#include <ATen/Version.h>
#include <c10/util/StringUtil.h>

#include <cstdio>

#include "binding/checks.h"
#include "binding/library.h"
#include "core/cpu/memory.h"

namespace roi_ops {

// Each is defined by its own build of core/cpu/vector.cpp.
// clang-format off
namespace cpu::DEFAULT { extern const int kVectorBytes; }
namespace cpu::AVX2 { extern const int kVectorBytes; }
namespace cpu::AVX512 { extern const int kVectorBytes; }
// clang-format on

namespace {

constexpr const int* kVectorBytes[] = ROI_OPS_INSTRUCTION_SETS(kVectorBytes);
constexpr const char* kInstructionSets[] = {"DEFAULT", "AVX2", "AVX512"};

}  // namespace

void refuse(const std::string& message) {
  C10_THROW_ERROR(ValueError, message);
}

std::vector<std::string> built_instruction_sets() {
  return {kInstructionSets, kInstructionSets + std::size(kVectorBytes)};
}

std::string instruction_set_in_use() {
  return kInstructionSets[engines::instruction_set()];
}

namespace engines {

int instruction_set() {
  static const int index = [] {
    const std::vector<std::string> built = built_instruction_sets();
    const auto found = std::find(built.begin(), built.end(), at::get_cpu_capability());
    return found == built.end() ? 0 : static_cast<int>(found - built.begin());
  }();
  return index;
}

select::CpuFacts cpu_facts() {
  const int bytes = *kVectorBytes[instruction_set()];
  return {bytes / int{sizeof(float)}, bytes / int{sizeof(double)}, cpu::available_threads(), cpu::l2_cache_bytes()};
}

bool previews_cuda() {
  return environment("ROI_OPS_LOG") == "cuda";
}

select::Choices start_choices(const char* direction) {
  select::Choices choices;
  if (const std::string_view setting = environment("ROI_OPS_FORCE"); !setting.empty()) {
    for (const std::string_view entry : c10::split(setting, ',')) {
      const auto parts = c10::split(entry, ':');
      TORCH_CHECK_VALUE(parts.size() == 2,
                        "ROI_OPS_FORCE must look like backward:narrow/binned,forward:strided, but is ", setting);
      if (parts[0] == direction) {
        const auto names = c10::split(parts[1], '/');
        choices.forced.assign(names.begin(), names.end());
      }
    }
  }
  if (!choices.forced.empty() || !environment("ROI_OPS_LOG").empty()) {
    choices.lines.push_back({direction});
  }
  return choices;
}

void end_choices(const Caller& caller, const select::Choices& choices) {
  std::string chosen = "/";
  for (const select::Choices::Line& line : choices.lines) {
    chosen += line.names + "/";
    if (!environment("ROI_OPS_LOG").empty()) {
      std::fprintf(stderr, "roi_ops: %s %s %s %s: %s\n", caller.name, line.label,
                   caller.tensor.is_cuda() || previews_cuda() ? "cuda" : "cpu", line.names.c_str(), line.reason);
    }
  }
  for (const std::string& name : choices.forced) {
    TORCH_CHECK_VALUE(chosen.find("/" + name + "/") != std::string::npos, "ROI_OPS_FORCE asks for ", name,
                      ", which is no valid variant of ", choices.lines[0].label, " for this call of ", caller.name);
  }
}

}  // namespace engines
}  // namespace roi_ops
