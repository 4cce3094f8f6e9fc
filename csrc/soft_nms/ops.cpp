// Soft NMS. ATen sorts the candidates by group before the engine, and the kept ones by their new scores after it.
#include <ATen/ops/full_like.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/box_rows.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "soft_nms/plan.h"

namespace roi_ops {
namespace {

Decay checked_decay(std::string_view method) {
  TORCH_CHECK_VALUE(method == "linear" || method == "gaussian" || method == "naive",
                    "method must be 'linear', 'gaussian' or 'naive', but is '", method, "'");
  return method == "linear" ? Decay::Linear : method == "gaussian" ? Decay::Gaussian : Decay::Naive;
}

// For meta tensors, the results have their greatest length.
std::tuple<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                                            const OptionalTensor& groups, std::string_view method, double sigma,
                                            double min_score, std::optional<c10::SymInt> max_kept, bool degrees,
                                            bool clockwise) {
  check_candidates(boxes, scores, groups, /*batched=*/false, iou_threshold);
  const Decay decay = checked_decay(method);
  if (decay == Decay::Gaussian) {
    checked_positive(sigma, "sigma");
  }
  // A weight would raise a negative score.
  TORCH_CHECK_VALUE(min_score >= 0, "min_score must be at least 0, but is ", min_score);
  const c10::SymInt limit = std::move(max_kept).value_or(boxes.sym_size(0));
  TORCH_CHECK_VALUE(holds(limit.sym_ge(0)), "max_kept must be at least 0, but is ", limit);
  const c10::SymInt most = limit.min(boxes.sym_size(0));
  if (boxes.is_meta() || most == 0) {
    return {allocate_result({most}, scores.options().dtype(at::kLong)), allocate_result({most}, scores.options())};
  }

  const c10::DeviceGuard guard(boxes.device());
  const at::ScalarType dtype = c10::promoteTypes(coordinate_dtype(boxes), compute_dtype(scores));
  const at::Tensor held_boxes = boxes.to(dtype);
  const at::Tensor held_scores = scores.to(dtype).contiguous();
  const auto sort = [](const at::Tensor& values, bool descending) {
    return values.sort(/*stable=*/true, 0, descending);
  };
  const auto [sorted_groups, order] =
      given(groups) ? sort(groups->to(at::kLong).contiguous(), false) : std::tuple<at::Tensor, at::Tensor>();
  const at::Tensor new_scores = at::full_like(held_scores, -1);
  const at::Tensor totals = at::zeros({2}, boxes.options().dtype(at::kLong));
  engines::run(engines::decay_scores, {"soft_nms", held_boxes},
               {describe_box_rows(held_boxes),
                {boxes.size(-1) == 5, degrees, clockwise},
                held_scores.const_data_ptr(),
                given(groups) ? sorted_groups.const_data_ptr<int64_t>() : nullptr,
                given(groups) ? order.const_data_ptr<int64_t>() : nullptr,
                static_cast<int>(most.expect_int()),
                decay,
                iou_threshold,
                sigma,
                rounded_to(scores.scalar_type(), min_score),
                new_scores.mutable_data_ptr(),
                static_cast<SoftNmsTotals*>(totals.mutable_data_ptr())});
  const auto [falling, indices] = sort(new_scores, true);
  const SoftNmsTotals found = *static_cast<const SoftNmsTotals*>(totals.cpu().const_data_ptr());
  TORCH_CHECK_VALUE(found.largest_group <= kMaxSoftGroup, "boxes must have at most ", kMaxSoftGroup,
                    " candidates of one group that reach min_score, but has ", found.largest_group,
                    ". Raise min_score, or pass groups");
  const int64_t kept = std::min(found.kept, most.expect_int());
  return {indices.resize_({kept}), falling.resize_({kept}).to(scores.scalar_type())};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library,
                  "soft_nms(Tensor boxes, Tensor scores, float iou_threshold=0.3, Tensor? groups=None, "
                  "str method=\"linear\", float sigma=0.5, float min_score=0.001, SymInt? max_kept=None, "
                  "bool degrees=False, bool clockwise=False) -> (Tensor, Tensor)",
                  TORCH_FN(soft_nms), torch::CppFunction::makeFallthrough(), /*waits=*/true);
}

}  // namespace roi_ops
