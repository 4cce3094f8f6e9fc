// torch's older vmap, which serves `is_grads_batched` and `jacobian(vectorize=True)`. The rules that
// torch.library.register_vmap takes do not reach it, and its own fallback refuses lists of tensors.
#pragma once

#include <torch/library.h>

namespace roi_ops {

// Registers a kernel that calls the operator for each entry of the batch, and stacks the results.
void support_legacy_vmap(torch::Library& library, const char* name);

}  // namespace roi_ops
