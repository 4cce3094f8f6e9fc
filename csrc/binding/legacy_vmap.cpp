// torch's older vmap, which serves `is_grads_batched` and `jacobian(vectorize=True)`. The rules that
// torch.library.register_vmap takes do not reach it, and its own fallback refuses lists of tensors.
#include "binding/backends.h"

#include <ATen/LegacyBatchedTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_add_batch_dim.h>
#include <ATen/ops/_remove_batch_dim.h>
#include <ATen/ops/stack.h>

namespace roi_ops {
namespace {

using torch::jit::Stack;

// Replaces each tensor among `values`, alone or in a list, with change(tensor).
template <class Change>
Stack with_tensors(Stack values, const Change& change) {
  for (c10::IValue& value : values) {
    if (value.isTensor()) {
      value = change(value.toTensor());
    } else if (value.isTensorList()) {
      std::vector<at::Tensor> tensors = value.toTensorVector();
      std::transform(tensors.begin(), tensors.end(), tensors.begin(), change);
      value = tensors;
    }
  }
  return values;
}

// Of nested batches, that with the highest level. The calls for its entries come back here for the others.
struct Batch {
  int64_t level = -1;
  int64_t size = 0;
};

Batch innermost_batch(const at::Tensor& tensor) {
  const at::BatchedTensorImpl* batched = at::maybeGetBatchedImpl(tensor);
  return batched == nullptr
             ? Batch{}
             : Batch{batched->bdims().back().level(), batched->value().size(batched->bdims().back().dim())};
}

void loop_over_batch(const c10::OperatorHandle& op, Stack* stack) {
  Batch batch;
  const Stack arguments = with_tensors(torch::jit::pop(*stack, op.schema().arguments().size()), [&](at::Tensor tensor) {
    const Batch own = innermost_batch(tensor);
    batch = own.level > batch.level ? own : batch;
    return tensor;
  });
  TORCH_CHECK_VALUE(batch.size > 0, op.schema().name(), " needs a batch of at least one gradient or tangent");
  Stack results;
  std::vector<std::vector<at::Tensor>> entries;  // of each tensor among the results
  for (int64_t index = 0; index < batch.size; ++index) {
    results = with_tensors(arguments, [&](const at::Tensor& tensor) {
      const bool in_batch = innermost_batch(tensor).level == batch.level;
      return in_batch ? at::_remove_batch_dim(tensor, batch.level, batch.size, 0).select(0, index) : tensor;
    });
    op.callBoxed(results);
    size_t next = 0;
    with_tensors(results, [&](const at::Tensor& tensor) {
      entries.resize(std::max(entries.size(), next + 1));
      return entries[next++].emplace_back(tensor);
    });
  }
  size_t next = 0;
  for (c10::IValue& result : with_tensors(std::move(results), [&](const at::Tensor& /*last_entry*/) {
         return at::_add_batch_dim(at::stack(entries[next++]), 0, batch.level);
       })) {
    stack->push_back(std::move(result));
  }
}

}  // namespace

void support_legacy_vmap(torch::Library& library, const char* name) {
  library.impl(
      name, torch::dispatch(c10::DispatchKey::Batched, torch::CppFunction::makeFromBoxedFunction<loop_over_batch>()));
}

}  // namespace roi_ops
