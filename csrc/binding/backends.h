// One function serves an operator on every backend: it checks and allocates with symbolic sizes, and runs an engine
// unless its tensors are meta tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <utility>

#include "core/cpu/threads.h"

namespace roi_ops {

// The CUDA kernel of every operator in a CPU-only build, for which ROI_OPS_WITHOUT_CUDA gives the reason.
void refuse_cuda(const c10::OperatorHandle& op, torch::jit::Stack* stack);

// Registers a kernel for torch's older vmap, which calls the operator for each entry of the batch.
void support_legacy_vmap(torch::Library& library, const char* name);

// A kernel inside a cpu::ForkScope.
template <auto Function>
struct ForkSafe;

template <class Result, class... Arguments, Result (*Function)(Arguments...)>
struct ForkSafe<Function> {
  static Result call(Arguments... arguments) {
    const cpu::ForkScope scope;
    return Function(std::forward<Arguments>(arguments)...);
  }
};

// The compiler leaves an operator that `waits` for the device out of its CUDA graphs.
template <class Kernel>
void define_operator(torch::Library& library, const std::string& schema, Kernel kernel, torch::CppFunction autograd,
                     bool waits = false) {
  const c10::FunctionSchema parsed = torch::schema(schema.c_str());
  const char* name = parsed.name().c_str();
  std::vector<at::Tag> tags = {at::Tag::pt2_compliant_tag};
  if (waits) {
    tags.push_back(at::Tag::cudagraph_unsafe);
  }
  library.def(c10::FunctionSchema(parsed), std::as_const(tags));
  support_legacy_vmap(library, name);
  library.impl(name, torch::dispatch(c10::DispatchKey::Autograd, std::move(autograd)));
  library.impl(name, torch::dispatch(c10::DispatchKey::CPU, TORCH_FN(ForkSafe<Kernel::func_ptr()>::call)));
  library.impl(name, torch::dispatch(c10::DispatchKey::Meta, kernel));
  // The kernel refuses these by name, which the dispatcher would not.
  for (const auto key : {c10::DispatchKey::QuantizedCPU, c10::DispatchKey::QuantizedCUDA, c10::DispatchKey::SparseCPU,
                         c10::DispatchKey::SparseCUDA}) {
    library.impl(name, torch::dispatch(key, kernel));
  }
#ifdef ROI_OPS_WITH_CUDA
  library.impl(name, torch::dispatch(c10::DispatchKey::CUDA, kernel));
#else
  library.impl(name, torch::dispatch(c10::DispatchKey::CUDA, torch::CppFunction::makeFromBoxedFunction<refuse_cuda>()));
#endif
}

// For an operator that is made of others, which autograd and vmap then see in its place.
template <class Kernel>
void implement_composite(torch::Library& library, const char* name, Kernel kernel) {
  library.impl(
      name, torch::dispatch(c10::DispatchKey::CompositeImplicitAutograd, TORCH_FN(ForkSafe<Kernel::func_ptr()>::call)));
  library.impl(name, torch::dispatch(c10::DispatchKey::FuncTorchBatchedDecomposition, kernel));
  support_legacy_vmap(library, name);
}

// The layout that the strides of a map or a volume suggest. Unlike Tensor::suggest_memory_format it does not ask
// whether a size is 0, which the compiler cannot tell where sizes depend on data.
at::MemoryFormat layout_of(const at::Tensor& tensor);

inline at::MemoryFormat channels_last_format(int64_t rank) {
  return rank == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::ChannelsLast;
}

// An allocation in a type that the engines can hold without linking to libtorch.
inline std::shared_ptr<void> shared(c10::DataPtr memory) {
  const auto owner = std::make_shared<c10::DataPtr>(std::move(memory));
  return {owner, owner->get()};
}

// Uninitialised memory for a result.
at::Tensor allocate_result(c10::SymIntArrayRef shape, const at::TensorOptions& options,
                           at::MemoryFormat format = at::MemoryFormat::Contiguous);

}  // namespace roi_ops
