// The one way from an operator to a kernel: plan the call for its device, log the plan, and launch it.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/cpu/threads.h"
#include "core/cuda/device.h"
#include "core/engine.h"

namespace roi_ops::engines {

struct Caller {
  const char* name;          // of the operator
  const at::Tensor& tensor;  // of the call's device and dtype; a complex number counts as two real ones
};

// The index of the widest instruction set that this build has and ATen uses, so that ATEN_CPU_CAPABILITY governs both.
int instruction_set();
select::CpuFacts cpu_facts();

// With ROI_OPS_LOG=cuda, a call on the CPU is planned for this GPU as well, and logs that plan in place of its own.
constexpr select::CudaFacts kH100 = {128, 2048, 227 << 10};
bool previews_cuda();

// These read ROI_OPS_LOG and ROI_OPS_FORCE. The second prints the log, and raises if a forced variant was not valid.
select::Choices start_choices(const char* direction);
void end_choices(const Caller& caller, const select::Choices& choices);

template <class Engine, class... Pointers>
void run(const Engine& engine, const Caller& caller, const typename Engine::Call& call, Pointers... pointers) {
  const c10::ScalarType dtype = c10::toRealValueType(caller.tensor.scalar_type());
  select::Choices choices = start_choices(engine.direction);
  const auto plan_with = [&](auto* planner, const auto& facts) {
    const auto plan = planner(call, dtype, facts, choices);
    end_choices(caller, choices);
    return plan;
  };
#ifdef ROI_OPS_WITH_CUDA
  if (caller.tensor.is_cuda()) {
    return engine.on_cuda(call, plan_with(engine.plan_cuda, cuda::device_facts()), dtype, pointers...);
  }
#endif
  if (!choices.lines.empty() && previews_cuda()) {
    plan_with(engine.plan_cuda, kH100);
    choices = {};
  }
  const auto plan = plan_with(engine.plan_cpu, cpu_facts());
  cpu::run_serial_if(plan.serial, [&] { engine.on_cpu[instruction_set()](call, plan, dtype, pointers...); });
}

}  // namespace roi_ops::engines
