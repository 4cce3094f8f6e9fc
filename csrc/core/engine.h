// An engine is one computation, such as the forward pass of pooling, with a planner and a kernel launcher for each
// device. It takes a call as plain data, and does not link to libtorch. binding/engines.h runs it.
#pragma once

#include "core/choices.h"
#include "core/facts.h"

namespace roi_ops {

// The CPU sources of each family are compiled once for each of these, into a namespace of that name.
#ifdef ROI_OPS_WITH_AVX
#define ROI_OPS_INSTRUCTION_SETS(name) {&cpu::DEFAULT::name, &cpu::AVX2::name, &cpu::AVX512::name}
#else
#define ROI_OPS_INSTRUCTION_SETS(name) {&cpu::DEFAULT::name}
#endif

// A CPU-only build refuses CUDA tensors before they reach an engine.
#ifdef ROI_OPS_WITH_CUDA
#define ROI_OPS_IF_CUDA(pointer) pointer
#else
#define ROI_OPS_IF_CUDA(pointer) nullptr
#endif

template <class CallData, class CpuPlan, class CudaPlan, class... Pointers>
struct Engine {
  using Call = CallData;
  using CpuPlanner = CpuPlan(const Call&, c10::ScalarType, const select::CpuFacts&, select::Choices&);
  using CudaPlanner = CudaPlan(const Call&, c10::ScalarType, const select::CudaFacts&, select::Choices&);
  using OnCpu = void(const Call&, const CpuPlan&, c10::ScalarType, Pointers...);
  using OnCuda = void(const Call&, const CudaPlan&, c10::ScalarType, Pointers...);

  const char* direction;
  CpuPlanner* plan_cpu;
  CudaPlanner* plan_cuda;
  OnCpu* on_cpu[3];  // by instruction set
  OnCuda* on_cuda;   // queues work on the current stream of the current device, and never waits
};

// Declares the four functions of an engine, and the Engine `engines::NAME` that points to them. They are
// select::cpu_DIRECTION, select::cuda_DIRECTION, cpu::CPU_CAPABILITY::NAME and cuda::NAME. The other arguments are
// those of the template. A CPU plan has a member `serial`, which keeps a small call on the caller's thread.
// clang-format off
#define ROI_OPS_ENGINE(NAME, DIRECTION, ...)                                                                  \
  namespace select { C10_EXPORT Engine<__VA_ARGS__>::CpuPlanner cpu_##DIRECTION; }                            \
  namespace select { C10_EXPORT Engine<__VA_ARGS__>::CudaPlanner cuda_##DIRECTION; }                          \
  namespace cpu::DEFAULT { C10_EXPORT Engine<__VA_ARGS__>::OnCpu NAME; }                                      \
  namespace cpu::AVX2 { C10_EXPORT Engine<__VA_ARGS__>::OnCpu NAME; }                                         \
  namespace cpu::AVX512 { C10_EXPORT Engine<__VA_ARGS__>::OnCpu NAME; }                                       \
  namespace cuda { C10_EXPORT Engine<__VA_ARGS__>::OnCuda NAME; }                                             \
  namespace engines {                                                                                         \
  constexpr Engine<__VA_ARGS__> NAME = {#DIRECTION, select::cpu_##DIRECTION, select::cuda_##DIRECTION,        \
                                        ROI_OPS_INSTRUCTION_SETS(NAME), ROI_OPS_IF_CUDA(cuda::NAME)};         \
  }
// clang-format on

namespace select {

// For a kernel that has nothing to plan.
struct PlainPlan {
  bool serial;
};

}  // namespace select
}  // namespace roi_ops
