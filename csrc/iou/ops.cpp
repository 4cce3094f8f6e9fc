// The IoU of upright or rotated boxes, and its gradient.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "binding/backends.h"
#include "binding/box_rows.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/node.h"
#include "iou/plan.h"

namespace roi_ops {
namespace {

// The arguments that both operators have.
struct Overlaps {
  at::Tensor boxes1;
  at::Tensor boxes2;
  std::string_view mode;
  bool aligned;
  bool degrees;
  bool clockwise;

  // Returns the shape of the result.
  at::SymDimVector check() const {
    const bool batched = boxes1.defined() && boxes1.dim() == 3;
    check_box_rows(boxes1, "boxes1", batched ? 3 : 2, batched ? "B, M" : "M");
    check_dense(boxes2, "boxes2");
    TORCH_CHECK_VALUE(boxes2.dim() == boxes1.dim(),
                      "boxes1 and boxes2 must have the same rank, 2 or 3, but have shapes ", boxes1.sym_sizes(),
                      " and ", boxes2.sym_sizes());
    check_box_rows(boxes2, "boxes2", batched ? 3 : 2, batched ? "B, N" : "N");
    at::SymDimVector shape(boxes1.sym_sizes());
    shape[shape.size() - 2] = (aligned ? boxes1 : boxes2).sym_size(-2);
    check_shape(boxes2, "boxes2", shape,
                aligned ? ", that of boxes1, since aligned is True" : ", as boxes1 but for the number of boxes");
    check_same_device(boxes2, "boxes2", boxes1, "boxes1");
    TORCH_CHECK_VALUE(mode == "iou" || mode == "iof", "mode must be 'iou' or 'iof', but is '", mode, "'");
    shape[shape.size() - 2] = boxes1.sym_size(-2);
    shape.back() = boxes2.sym_size(-2);
    shape.pop_back_n(aligned ? 1 : 0);
    return shape;
  }

  at::ScalarType result_dtype() const { return c10::promoteTypes(compute_dtype(boxes1), compute_dtype(boxes2)); }
  at::ScalarType exact_dtype() const { return c10::promoteTypes(coordinate_dtype(boxes1), coordinate_dtype(boxes2)); }

  // Replaces the boxes with those that the engine reads.
  IouCall describe(void* result) {
    const bool double_result = result_dtype() == at::kDouble;
    const at::ScalarType exact = exact_dtype();
    for (at::Tensor* boxes : {&boxes1, &boxes2}) {
      *boxes = (aligned && boxes->dim() == 3 ? boxes->flatten(0, 1) : *boxes).to(exact);
    }
    return {describe_box_rows(boxes1),
            describe_box_rows(boxes2),
            {boxes1.size(-1) == 5, degrees, clockwise},
            mode == "iof",
            aligned,
            static_cast<int>(boxes1.dim() == 3 ? boxes1.size(0) : 1),
            double_result,
            result};
  }
};

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view mode, bool aligned,
                   bool degrees, bool clockwise) {
  Overlaps overlaps = {boxes1, boxes2, mode, aligned, degrees, clockwise};
  const at::SymDimVector shape = overlaps.check();
  at::Tensor result = allocate_result(shape, boxes1.options().dtype(overlaps.result_dtype()));
  if (!result.is_meta() && result.numel() > 0) {
    const c10::DeviceGuard guard(result.device());
    const IouCall call = overlaps.describe(result.mutable_data_ptr());
    engines::run(engines::box_iou, {"box_iou", overlaps.boxes1}, call);
  }
  return result;
}

// A gradient that is not wanted has the shape (0,).
std::tuple<at::Tensor, at::Tensor> box_iou_backward(const at::Tensor& grad, const at::Tensor& boxes1,
                                                    const at::Tensor& boxes2, std::string_view mode, bool aligned,
                                                    bool degrees, bool clockwise, bool of_first, bool of_second) {
  Overlaps overlaps = {boxes1, boxes2, mode, aligned, degrees, clockwise};
  check_shape(grad, "grad", overlaps.check(), ", that of the IoU");
  check_dtype(grad, "grad", overlaps.result_dtype());
  check_same_device(grad, "grad", boxes1, "boxes1");
  const auto allocate = [&](const at::Tensor& boxes, const char* name, bool wanted) {
    if (!wanted) {
      return boxes.new_empty({0});
    }
    check_floating(boxes, name);
    return allocate_result(boxes.sym_sizes(), boxes.options().dtype(overlaps.exact_dtype()));
  };
  const at::Tensor first = allocate(boxes1, "boxes1", of_first);
  const at::Tensor second = allocate(boxes2, "boxes2", of_second);
  if (!grad.is_meta() && grad.numel() == 0) {
    first.zero_();
    second.zero_();
  } else if (!grad.is_meta()) {
    const c10::DeviceGuard guard(grad.device());
    const IouCall call = overlaps.describe(nullptr);
    const at::Tensor incoming = aligned ? grad.flatten() : grad;
    const PerAxis<int64_t> strides = {incoming.stride(aligned ? 0 : -2), incoming.stride(-1)};
    engines::run(
        engines::box_iou_gradient, {"box_iou", overlaps.boxes1},
        {call,
         incoming.const_data_ptr(),
         incoming.dim() == 3 ? incoming.stride(0) : 0,
         {{call.first, call.second, true, strides.y, strides.x, of_first ? first.mutable_data_ptr() : nullptr},
          {call.second, call.first, false, strides.x, strides.y, of_second ? second.mutable_data_ptr() : nullptr}}});
  }
  return {first.to(boxes1.scalar_type()), second.to(boxes2.scalar_type())};
}

// Reverse mode, to the first order.
void record_iou(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const torch::jit::Stack arguments = torch::jit::last(*stack, op.schema().arguments().size()).vec();
  const Tensors boxes = {arguments[0].toTensor(), arguments[1].toTensor()};
  for (const at::Tensor& own : boxes) {
    TORCH_CHECK_NOT_IMPLEMENTED(!own.defined() || !own._fw_grad(0).defined(), "box_iou has no forward-mode derivative");
  }
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    op.redispatchBoxed(keys & c10::after_ADInplaceOrView_keyset, stack);
  }
  if (!at::GradMode::is_enabled() || !(boxes[0].requires_grad() || boxes[1].requires_grad())) {
    return;
  }
  const auto backward = [settings = torch::jit::Stack(arguments.begin() + 2, arguments.end())](
                            const Tensors& gradients, const Tensors& saved, const IsWanted& is_wanted) {
    torch::jit::Stack call = {gradients[0], saved[0], saved[1]};
    call.insert(call.end(), settings.begin(), settings.end());
    torch::jit::push(call, is_wanted(0), is_wanted(1));
    c10::Dispatcher::singleton().findSchemaOrThrow("roi_ops::box_iou_backward", "").callBoxed(call);
    return Tensors{is_wanted(0) ? call[0].toTensor() : at::Tensor(), is_wanted(1) ? call[1].toTensor() : at::Tensor()};
  };
  record_node("roi_ops::box_iou_backward", boxes, {stack->back().toTensor()}, boxes, backward);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library,
                  "box_iou(Tensor boxes1, Tensor boxes2, str mode=\"iou\", bool aligned=False, bool degrees=False, "
                  "bool clockwise=False) -> Tensor",
                  TORCH_FN(box_iou), torch::CppFunction::makeFromBoxedFunction<record_iou>());
  define_operator(library,
                  "box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, str mode, bool aligned, bool degrees, "
                  "bool clockwise, bool of_first, bool of_second) -> (Tensor, Tensor)",
                  TORCH_FN(box_iou_backward), torch::autograd::autogradNotImplementedFallback());
}

}  // namespace roi_ops
