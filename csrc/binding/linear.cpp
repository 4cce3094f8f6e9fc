#include "binding/linear.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

#include "binding/node.h"

namespace roi_ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using torch::jit::Stack;

variable_list tensors_of(const c10::IValue& value) {
  return value.isTensor() ? variable_list{value.toTensor()} : value.toTensorVector();
}

c10::IValue as_declared(const c10::Argument& declaration, const variable_list& tensors) {
  return declaration.type()->kind() == c10::TypeKind::ListType ? c10::IValue(tensors) : c10::IValue(tensors.front());
}

bool needs_gradient(const c10::IValue& value) {
  if (value.isTensor()) {
    return value.toTensor().requires_grad();
  }
  return value.isList() && std::any_of(value.toListRef().begin(), value.toListRef().end(), needs_gradient);
}

bool lacks_a_tensor(const c10::IValue& value) {
  return value.isList() ? std::any_of(value.toListRef().begin(), value.toListRef().end(), lacks_a_tensor)
                        : !value.isTensor() || !value.toTensor().defined();
}

bool has_tangent(const c10::IValue& value) {
  if (value.isTensor()) {
    return value.toTensor().defined() && value.toTensor()._fw_grad(0).defined();
  }
  return value.isTensorList() && std::any_of(value.toListRef().begin(), value.toListRef().end(), has_tangent);
}

// Tensors are saved apart from the other arguments, so that version checks and saved-tensor hooks see them.
struct Transposed {
  Stack arguments;
  // One for each argument, defined if that is a tensor. If the parameter needs a gradient, those of the operator's own
  // first argument follow.
  variable_list tensors;

  // Returns the gradients of the first argument's tensors, then that of the parameter.
  variable_list call(const LinearRule& rule, const variable_list& gradients, const IsWanted& is_wanted) && {
    const auto transpose = c10::Dispatcher::singleton().findSchemaOrThrow(rule.transpose.c_str(), "");
    for (size_t k = 1; k < arguments.size(); ++k) {
      if (tensors[k].defined()) {
        arguments[k] = tensors[k];
      }
    }
    const c10::FunctionSchema& schema = transpose.schema();
    arguments.front() = as_declared(schema.arguments().front(), gradients);
    const variable_list inputs(tensors.begin() + static_cast<ptrdiff_t>(arguments.size()), tensors.end());
    const bool with_parameter = !inputs.empty();
    const at::Tensor of_parameter = with_parameter && is_wanted(inputs.size())
                                        ? rule.box_gradient(arguments, as_declared(schema.returns().front(), inputs))
                                        : at::Tensor();
    bool any_input_wanted = !with_parameter;
    for (size_t k = 0; k < inputs.size(); ++k) {
      any_input_wanted = any_input_wanted || is_wanted(k);
    }
    variable_list results(inputs.size());
    if (any_input_wanted) {
      transpose.callBoxed(arguments);
      results = tensors_of(arguments.front());
    }
    if (with_parameter) {
      results.push_back(of_parameter);
    }
    return results;
  }
};

// The inputs of autograd are the tensors of the first argument, then the parameter if it needs a gradient. Its outputs
// are the tensors of the first result; the other results are not differentiable.
struct Call {
  const LinearRule* rule;
  const c10::OperatorHandle* op;
  c10::DispatchKeySet keys;
  Stack* stack;
  bool with_parameter;

  variable_list inputs() const {
    variable_list tensors = tensors_of(stack->front());
    if (with_parameter) {
      tensors.push_back((*stack)[rule->parameter].toTensor());
    }
    return tensors;
  }

  // Replaces the arguments on the stack with the results.
  void run_below_autograd() const {
    const at::AutoDispatchBelowADInplaceOrView guard;
    op->redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }

  // The same. Returns the arguments of the linear map that it applied.
  Stack run_and_linearise() const {
    Stack arguments = *stack;
    run_below_autograd();
    if (rule->indices >= 0 && (*stack)[1].toTensor().dim() > 1) {
      arguments[rule->indices] = (*stack)[1];
    }
    return arguments;
  }

  Transposed transposed(Stack arguments) const {
    rule->transpose_arguments(arguments);
    variable_list tensors(arguments.size());
    const c10::IValue first = std::exchange(arguments.front(), c10::IValue());
    for (const at::Tensor& input : with_parameter ? tensors_of(first) : variable_list()) {
      tensors.push_back(input);
    }
    for (size_t k = 1; k < arguments.size(); ++k) {
      if (arguments[k].isTensor()) {
        tensors[k] = std::move(arguments[k]).toTensor();
      }
    }
    return {std::move(arguments), std::move(tensors)};
  }
};

struct LinearFunction : torch::autograd::Function<LinearFunction> {
  static variable_list forward(AutogradContext* context, at::TensorList /*inputs*/, const Call& call) {
    Transposed transposed = call.transposed(call.run_and_linearise());
    c10::impl::GenericList others(c10::AnyType::get());
    others.reserve(transposed.arguments.size());
    for (c10::IValue& argument : transposed.arguments) {
      others.push_back(std::move(argument));
    }
    context->save_for_backward(std::move(transposed.tensors));
    context->saved_data["arguments"] = others;
    context->saved_data["rule"] = reinterpret_cast<int64_t>(call.rule);
    return tensors_of(call.stack->front());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): saved data holds no pointers
    const auto& rule = *reinterpret_cast<const LinearRule*>(context->saved_data["rule"].toInt());
    variable_list results =
        Transposed{context->saved_data["arguments"].toListRef().vec(), context->get_saved_variables()}.call(
            rule, gradients, [context](size_t input) { return context->needs_input_grad(input); });
    results.emplace_back();  // for `call`
    return results;
  }
};

// The same as a bare node, because torch.func and forward mode refuse a C++ Function.
void record_transposed(const LinearRule& rule, Transposed transposed, const variable_list& inputs,
                       const variable_list& outputs) {
  record_node(rule.transpose, inputs, outputs, transposed.tensors,
              [&rule, arguments = std::move(transposed.arguments)](const variable_list& gradients, variable_list saved,
                                                                   const IsWanted& is_wanted) {
                return Transposed{arguments, std::move(saved)}.call(rule, gradients, is_wanted);
              });
}

// The operator's first argument with `pick` applied to each of its tensors.
template <class Pick>
c10::IValue picked(const c10::OperatorHandle& op, const c10::IValue& first, const Pick& pick) {
  variable_list tensors = tensors_of(first);
  std::transform(tensors.begin(), tensors.end(), tensors.begin(), pick);
  return as_declared(op.schema().arguments().front(), tensors);
}

void set_tangents(const LinearRule& rule, const c10::OperatorHandle& op, Stack arguments,
                  const variable_list& outputs) {
  const c10::IValue first = arguments.front();
  variable_list tangents;
  if (rule.parameter >= 0 && has_tangent(arguments[rule.parameter])) {
    const at::Tensor parameter = arguments[rule.parameter].toTensor();
    arguments[rule.parameter] = parameter._fw_primal(0);
    arguments.front() =
        picked(op, first, [](const at::Tensor& input) { return has_tangent(input) ? input._fw_primal(0) : input; });
    tangents = {rule.box_tangent(arguments, parameter._fw_grad(0))};
  }
  if (has_tangent(first)) {
    arguments.front() = picked(op, first, [](const at::Tensor& input) {
      return has_tangent(input) ? input._fw_grad(0) : at::zeros_like(input);
    });
    op.callBoxed(arguments);
    tangents = tangents.empty() ? tensors_of(arguments.front())
                                : variable_list{arguments.front().toTensor().add(tangents.front())};
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    outputs[k]._set_fw_grad(tangents[k], 0, /*is_inplace_op=*/false);
  }
}

class LinearKernel final : public c10::OperatorKernel {
 public:
  explicit LinearKernel(LinearRule rule) : rule_(std::move(rule)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    // An interpreter may keep values of its own below the arguments.
    Stack own = torch::jit::pop(*stack, op.schema().arguments().size());
    const bool has_parameter = rule_.parameter >= 0;
    const bool parameter_moves = has_parameter && has_tangent(own[rule_.parameter]);
    TORCH_CHECK_NOT_IMPLEMENTED(!parameter_moves || rule_.box_tangent, op.schema().name(),
                                " has no forward-mode derivative with respect to ",
                                op.schema().arguments()[rule_.parameter].name());
    const Call call = {&rule_, &op, keys, &own, has_parameter && needs_gradient(own[rule_.parameter])};
    // The kernel refuses by name a call that lacks a tensor.
    const bool linear = !lacks_a_tensor(own.front()) && (rule_.threshold < 0 || own[rule_.threshold].isNone());
    const bool records = linear && at::GradMode::is_enabled() && (call.with_parameter || needs_gradient(own.front()));
    const bool forward_mode = linear && (parameter_moves || has_tangent(own.front()));
    if (forward_mode || (records && transforms_active())) {
      const variable_list inputs = call.inputs();
      Stack arguments = call.run_and_linearise();
      const variable_list outputs = tensors_of(own.front());
      if (records) {
        record_transposed(rule_, call.transposed(arguments), inputs, outputs);
      }
      if (forward_mode) {
        set_tangents(rule_, op, std::move(arguments), outputs);
      }
    } else if (records) {
      const variable_list inputs = call.inputs();
      const variable_list outputs = LinearFunction::apply(at::TensorList(inputs), call);
      own.front() = own.front().isTensor() ? c10::IValue(outputs.front()) : c10::IValue(outputs);
    } else {
      call.run_below_autograd();
    }
    std::move(own.begin(), own.end(), std::back_inserter(*stack));
  }

 private:
  LinearRule rule_;  // graphs point to it, and a registered kernel outlives them
};

using Substitute = std::function<void(const c10::OperatorHandle& op, Stack* stack)>;

class SubstitutingKernel final : public c10::OperatorKernel {
 public:
  explicit SubstitutingKernel(Substitute differentiable) : differentiable_(std::move(differentiable)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    const size_t count = op.schema().arguments().size();
    const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, count);
    const auto any = [&](auto test) { return std::any_of(arguments.begin(), arguments.end(), test); };
    if ((at::GradMode::is_enabled() && any(needs_gradient)) || any(has_tangent)) {
      differentiable_(op, stack);
    } else {
      Call{nullptr, &op, keys, stack, false}.run_below_autograd();
    }
  }

 private:
  Substitute differentiable_;
};

}  // namespace

at::Tensor call_by_name(const char* name, Stack arguments) {
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(arguments);
  return std::move(arguments.front()).toTensor();
}

bool transforms_active() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
}

torch::CppFunction linear_autograd(LinearRule rule) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<LinearKernel>(std::move(rule)));
}

torch::CppFunction autograd_through(c10::KernelFunction differentiable) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<SubstitutingKernel>(
      [kernel = std::move(differentiable)](const c10::OperatorHandle& op, Stack* stack) {
        kernel.callBoxed(op, c10::DispatchKeySet(), stack);
      }));
}

torch::CppFunction autograd_through(std::string other) {
  return torch::CppFunction::makeFromBoxedFunctor(
      std::make_unique<SubstitutingKernel>([other = std::move(other)](const c10::OperatorHandle& op, Stack* stack) {
        at::Tensor first = call_by_name(other.c_str(), torch::jit::pop(*stack, op.schema().arguments().size()));
        stack->emplace_back(std::move(first));
      }));
}

}  // namespace roi_ops
