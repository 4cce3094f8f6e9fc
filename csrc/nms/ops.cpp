// Non-maximum suppression: of one image with a result as long as it needs, or of a batch with a padded one.
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/box_rows.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "nms/plan.h"

namespace roi_ops {
namespace {

// The arguments that both operators have.
struct Suppression {
  const char* name;
  bool batched;
  const at::Tensor& boxes;
  const at::Tensor& scores;
  const OptionalTensor& groups;
  double iou_threshold;
  std::optional<double> score_threshold;
  bool degrees;
  bool clockwise;

  void check() const {
    check_candidates(boxes, scores, groups, batched, iou_threshold);
    TORCH_CHECK_VALUE(!std::isnan(score_threshold.value_or(0)), "score_threshold must not be NaN");
  }

  // Wide integers are compared in float64, but their IoU is a float32. They get the greatest float64 that rounds to the
  // threshold, so that a box is dropped exactly where box_iou is over it.
  double engine_threshold() const {
    const double rounded = rounded_to(compute_dtype(boxes), iou_threshold);
    if (coordinate_dtype(boxes) == compute_dtype(boxes)) {
      return rounded;
    }
    const double halfway = (rounded + std::nextafter(static_cast<float>(rounded), INFINITY)) / 2;
    return static_cast<float>(halfway) > rounded ? std::nextafter(halfway, 0.0) : halfway;
  }

  void run(const at::Tensor& indices, const at::Tensor& counts) const {
    const c10::DeviceGuard guard(boxes.device());
    if (scores.numel() == 0 || indices.numel() == 0) {
      indices.fill_(-1);
      counts.zero_();
      return;
    }
    const at::Tensor held_boxes = boxes.to(coordinate_dtype(boxes));
    const at::Tensor held_scores = scores.to(compute_dtype(scores));
    const at::Tensor held_groups = given(groups) ? groups->to(at::kLong) : at::Tensor();
    const auto describe = [&](const at::Tensor& values) {
      return CandidateValues{values.const_data_ptr(), batched ? values.stride(0) : 0, values.stride(-1)};
    };
    engines::run(engines::suppress, {name, held_boxes},
                 {describe_box_rows(held_boxes),
                  {boxes.size(-1) == 5, degrees, clockwise},
                  describe(held_scores),
                  given(groups) ? describe(held_groups) : CandidateValues{},
                  scores.scalar_type() == at::kDouble,
                  static_cast<int>(counts.numel()),
                  static_cast<int>(indices.size(-1)),
                  engine_threshold(),
                  rounded_to(scores.scalar_type(), score_threshold.value_or(-INFINITY)),
                  indices.mutable_data_ptr<int64_t>(),
                  counts.mutable_data_ptr<int64_t>()});
  }

  at::Tensor allocate(c10::SymIntArrayRef shape) const {
    return allocate_result(shape, boxes.options().dtype(at::kLong));
  }
};

// For meta tensors, the result has its greatest length.
at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold, const OptionalTensor& groups,
               std::optional<double> score_threshold, std::optional<c10::SymInt> max_kept, bool degrees,
               bool clockwise) {
  const Suppression call = {"nms", false, boxes, scores, groups, iou_threshold, score_threshold, degrees, clockwise};
  call.check();
  const c10::SymInt limit = std::move(max_kept).value_or(boxes.sym_size(0));
  TORCH_CHECK_VALUE(holds(limit.sym_ge(0)), "max_kept must be at least 0, but is ", limit);
  at::Tensor indices = call.allocate({limit.min(boxes.sym_size(0))});
  if (!boxes.is_meta()) {
    const at::Tensor count = call.allocate({});
    call.run(indices, count);
    indices.resize_({count.item<int64_t>()});
  }
  return indices;
}

std::tuple<at::Tensor, at::Tensor> padded_nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                                              c10::SymInt max_kept, const OptionalTensor& groups,
                                              std::optional<double> score_threshold, bool degrees, bool clockwise) {
  const Suppression call = {"padded_nms",    true,    boxes,    scores, groups, iou_threshold,
                            score_threshold, degrees, clockwise};
  call.check();
  TORCH_CHECK_VALUE(holds(max_kept.sym_ge(0)) && max_kept.maybe_as_int().value_or(0) <= kMaxCount,
                    "max_kept must be from 0 to ", kMaxCount, ", but is ", max_kept);
  at::Tensor indices = call.allocate({boxes.sym_size(0), max_kept});
  at::Tensor counts = call.allocate({boxes.sym_size(0)});
  if (!boxes.is_meta()) {
    call.run(indices, counts);
  }
  return {std::move(indices), std::move(counts)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library,
                  "nms(Tensor boxes, Tensor scores, float iou_threshold, Tensor? groups=None, "
                  "float? score_threshold=None, SymInt? max_kept=None, bool degrees=False, bool clockwise=False) "
                  "-> Tensor",
                  TORCH_FN(nms), torch::CppFunction::makeFallthrough(), /*waits=*/true);
  define_operator(library,
                  "padded_nms(Tensor boxes, Tensor scores, float iou_threshold, SymInt max_kept, Tensor? groups=None, "
                  "float? score_threshold=None, bool degrees=False, bool clockwise=False) -> (Tensor, Tensor)",
                  TORCH_FN(padded_nms), torch::CppFunction::makeFallthrough());
}

}  // namespace roi_ops
