// A bare node of autograd, which torch.func and forward mode accept where they refuse a C++ Function.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace roi_ops {

using Tensors = std::vector<at::Tensor>;
using IsWanted = std::function<bool(size_t input)>;
// Returns a gradient for each input, from those of the outputs and the saved tensors.
using Backward = std::function<Tensors(const Tensors& gradients, Tensors saved, const IsWanted& is_wanted)>;

void record_node(std::string name, const Tensors& inputs, const Tensors& outputs, const Tensors& saved,
                 Backward backward);

}  // namespace roi_ops
