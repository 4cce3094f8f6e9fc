#include "binding/node.h"

#include <torch/csrc/autograd/functions/utils.h>

namespace roi_ops {
namespace {

class BareNode final : public torch::autograd::Node {
 public:
  BareNode(std::string name, const Tensors& saved, Backward backward)
      : name_(std::move(name)), backward_(std::move(backward)) {
    for (const at::Tensor& tensor : saved) {
      saved_.emplace_back(tensor, /*is_output=*/false);
    }
  }

  std::string name() const override { return name_; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (torch::autograd::SavedVariable& tensor : saved_) {
      tensor.reset_data();
    }
  }

 private:
  Tensors apply(Tensors&& gradients) override {
    const std::scoped_lock lock(mutex_);
    for (size_t k = 0; k < gradients.size(); ++k) {
      gradients[k] = gradients[k].defined() ? gradients[k] : input_metadata(k).zeros_like();
    }
    Tensors saved;
    for (const torch::autograd::SavedVariable& tensor : saved_) {
      saved.push_back(tensor.unpack());
    }
    return backward_(gradients, std::move(saved), [this](size_t input) { return task_should_compute_output(input); });
  }

  std::string name_;
  Backward backward_;
  std::vector<torch::autograd::SavedVariable> saved_;
};

// deleteNode frees a long chain of nodes without recursion. Only the versions of torch that use it declare it.
template <class Owner, class Node>
Owner owned_with_deleter(Node* node) {
  return Owner(node, [](auto* owned) { deleteNode(owned); });
}

// Versions of torch differ in the pointer that owns a node.
template <class Owner = std::decay_t<decltype(at::Tensor().grad_fn())>, class... Arguments>
Owner make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Owner, std::shared_ptr<torch::autograd::Node>>) {
    return owned_with_deleter<Owner>(new BareNode(std::forward<Arguments>(arguments)...));
  } else {
    return c10::make_intrusive<std::conditional_t<sizeof(Owner) != 0, BareNode, void>>(
        std::forward<Arguments>(arguments)...);
  }
}

}  // namespace

void record_node(std::string name, const Tensors& inputs, const Tensors& outputs, const Tensors& saved,
                 Backward backward) {
  const auto node = make_node(std::move(name), saved, std::move(backward));
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  torch::autograd::set_history(outputs, node);
}

}  // namespace roi_ops
