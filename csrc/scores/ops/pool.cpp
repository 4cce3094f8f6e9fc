// RoIScorePool: sums of scores for each image and class, over a list of tensors.
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "scores/plan.h"

namespace roi_ops {
namespace {

void check_inputs(at::TensorList inputs, int64_t num_classes) {
  TORCH_CHECK_VALUE(!inputs.empty(), "inputs must hold at least one tensor, but is empty");
  TORCH_CHECK_VALUE(num_classes > 0, "num_classes must be positive, but is ", num_classes);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const at::Tensor& input = inputs[index];
    const std::string name = "inputs[" + std::to_string(index) + "]";
    check_dense(input, name);
    TORCH_CHECK_VALUE(input.dim() >= 2 && input.dim() <= 4, name,
                      " must have rank 2, 3 or 4, as (B, C, ...), but has rank ", input.dim(), " and shape ",
                      input.sym_sizes());
    check_floating(input, name);
    check_dtype(input, name, inputs[0].scalar_type());
    check_same_device(input, name, inputs[0], "inputs[0]");
    TORCH_CHECK_VALUE(holds(input.sym_size(0).sym_eq(inputs[0].sym_size(0))), name,
                      " must have the batch size of inputs[0], ", inputs[0].sym_size(0), ", but has shape ",
                      input.sym_sizes());
  }
}

// Sums everything into `result`, which is (images, classes) and may have a narrower dtype than the inputs.
void sum_into(at::TensorList inputs, const at::Tensor& result) {
  const auto terms_in = [&](at::TensorList tensors) {
    int64_t elements = 0;
    for (const at::Tensor& tensor : tensors) {
      elements += tensor.numel();
    }
    return elements / result.numel();
  };
  const at::ScalarType dtype = inputs[0].scalar_type();
  std::vector<at::Tensor> unfinished;
  for (size_t first = 0; first < inputs.size(); first += kMaxScoreInputs) {
    const at::TensorList batch = inputs.slice(first, std::min<size_t>(kMaxScoreInputs, inputs.size() - first));
    ScoreSums sums = {};
    c10::SmallVector<at::Tensor, kMaxScoreInputs> flat;
    for (const at::Tensor& input : batch) {
      const at::Tensor& rows = flat.emplace_back(input.dim() == 4 ? input.flatten(2) : input);
      const bool has_length = rows.dim() == 3;
      sums.inputs[sums.input_count++] = {rows.const_data_ptr(), rows.size(1),   has_length ? rows.size(2) : 1,
                                         rows.stride(0),        rows.stride(1), has_length ? rows.stride(2) : 1};
    }
    sums.images = result.size(0);
    sums.classes = result.size(1);
    sums.parts = select::score_parts(terms_in(batch));
    sums.terms = terms_in(batch) / sums.parts;
    sums.final = sums.parts == 1 && batch.size() == inputs.size();
    at::Tensor pieces = result;
    if (!sums.final) {
      pieces = unfinished.emplace_back(
          allocate_result({sums.images, sums.classes, sums.parts}, result.options().dtype(compute_dtype(inputs[0]))));
    } else if (result.scalar_type() != dtype) {
      pieces = allocate_result(result.sym_sizes(), inputs[0].options());
    }
    sums.pieces = pieces.mutable_data_ptr();
    engines::run(engines::sum_scores, {"roi_score_pool", inputs[0]}, sums);
    if (sums.final && !pieces.is_same(result)) {
      result.copy_(pieces);
    }
  }
  if (!unfinished.empty()) {
    sum_into(unfinished, result);
  }
}

at::Tensor roi_score_pool(at::TensorList inputs, int64_t num_classes) {
  check_inputs(inputs, num_classes);
  at::Tensor result = allocate_result({inputs[0].sym_size(0), num_classes}, inputs[0].options());
  if (!result.is_meta() && result.numel() > 0) {
    const c10::DeviceGuard guard(result.device());
    sum_into(inputs, result);
  }
  return result;
}

// The gradients are broadcast views, as those of torch.sum are, so that nothing of the inputs' size is written.
std::vector<at::Tensor> roi_score_pool_backward(const at::Tensor& grad, c10::SymIntArrayRef shapes,
                                                at::IntArrayRef ranks) {
  check_rank(grad, "grad", 2, "(B, num_classes)");
  const c10::SymInt classes = grad.sym_size(1);
  TORCH_CHECK_VALUE(holds(classes.sym_gt(0)), "grad must have at least one class, but has shape ", grad.sym_sizes());
  std::vector<at::Tensor> gradients;
  for (const int64_t rank : ranks) {
    TORCH_CHECK_VALUE(rank >= 2 && rank <= static_cast<int64_t>(shapes.size()),
                      "shapes must hold a shape of at least two sizes for each of ranks, ", ranks);
    const c10::SymIntArrayRef shape = shapes.slice(0, rank);
    shapes = shapes.slice(rank);
    check_sizes(shape, "shapes");
    TORCH_CHECK_VALUE(holds(shape[0].sym_eq(grad.sym_size(0))), "shapes must have the batch size of grad, ",
                      grad.sym_size(0), ", but holds ", shape);
    at::Tensor channels = grad;
    if (shape[1].sym_ne(classes).guard_or_true(__FILE__, __LINE__)) {
      const c10::SymInt repeats = (shape[1] + classes - 1) / classes;
      channels = grad.unsqueeze(1).expand_symint({shape[0], repeats, classes}).clone(at::MemoryFormat::Contiguous);
      channels = channels.flatten(1).narrow_symint(1, 0, shape[1]);
    }
    while (channels.dim() < rank) {
      channels = channels.unsqueeze(-1);
    }
    gradients.push_back(channels.expand_symint(shape));
  }
  TORCH_CHECK_VALUE(shapes.empty(), "shapes must hold no more sizes than ranks, ", ranks, ", accounts for");
  return gradients;
}

void to_backward_arguments(torch::jit::Stack& arguments) {
  std::vector<c10::SymInt> shapes;
  std::vector<int64_t> ranks;
  for (const at::Tensor& input : arguments[0].toTensorVector()) {
    shapes.insert(shapes.end(), input.sym_sizes().begin(), input.sym_sizes().end());
    ranks.push_back(input.dim());
  }
  arguments[1] = c10::SymIntArrayRef(shapes);
  arguments.emplace_back(ranks);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library, "roi_score_pool(Tensor[] inputs, int num_classes) -> Tensor", TORCH_FN(roi_score_pool),
                  linear_autograd({"roi_ops::roi_score_pool_backward", to_backward_arguments}));
  library.def("roi_score_pool_backward(Tensor(a -> *) grad, SymInt[] shapes, int[] ranks) -> Tensor(a)[]");
  implement_composite(library, "roi_score_pool_backward", TORCH_FN(roi_score_pool_backward));
}

}  // namespace roi_ops
