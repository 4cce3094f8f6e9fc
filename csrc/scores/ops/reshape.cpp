// From the scores of a list of boxes to a padded table for each image.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "core/dtype.h"
#include "regions/geometry/box.h"
#include "regions/ops/common/boxes.h"
#include "scores/plan.h"

namespace roi_ops {
namespace {

void check_arguments(const at::Tensor& boxes, const c10::SymInt& num_images, const c10::SymInt& max_boxes) {
  check_boxes(boxes, std::nullopt, boxes, "boxes");
  for (const auto& [name, count] : {std::pair{"num_images", num_images}, std::pair{"max_boxes", max_boxes}}) {
    TORCH_CHECK_VALUE(holds(count.sym_ge(0)) && count.maybe_as_int().value_or(0) <= kMaxCount, name,
                      " must be from 0 to ", kMaxCount, ", but is ", count);
  }
}

// With ATen's operators, a few hundred boxes would start the threads.
at::Tensor slots_on_cpu(const HeldBoxes& boxes, int images, int64_t width) {
  const BoxTable table = boxes.table();
  const auto image_of = [&](int row) {
    const double index = box_entry(table, row, 0);
    return image_status(index, images) == BoxStatus::Pooled ? static_cast<int>(index) : images;
  };
  std::vector<int> rows(table.count);
  std::iota(rows.begin(), rows.end(), 0);
  std::sort(rows.begin(), rows.end(),
            [&](int a, int b) { return std::pair(image_of(a), a) < std::pair(image_of(b), b); });
  at::Tensor slots = allocate_result({table.count}, at::kLong);
  auto* slot = slots.mutable_data_ptr<int64_t>();
  int64_t rank = 0;
  for (int k = 0; k < table.count; ++k) {
    const int image = image_of(rows[k]);
    rank = k > 0 && image < images && image == image_of(rows[k - 1]) ? rank + 1 : 0;
    TORCH_CHECK_VALUE(image == images || rank < width,
                      "max_boxes must be at least the number of boxes in any image, but is ", width,
                      ", which leaves no room for row ", rows[k], " of boxes");
    slot[rows[k]] = image * width + rank;
  }
  return slots;
}

// A row that names no image gets `images`.
at::Tensor image_of_each(const at::Tensor& boxes, int images) {
  const at::Tensor index = boxes.select(1, 0).to(at::kDouble);
  return at::where(index.ge(0).logical_and_(index.lt(images)), index, images).to(at::kInt);
}

at::Tensor slots_on_cuda(const at::Tensor& boxes, int images, int64_t width) {
  const auto [image, rows] = image_of_each(boxes, images).sort(/*stable=*/std::optional(true), 0);
  const at::Tensor rank = at::arange(boxes.size(0), rows.options()).sub_(at::searchsorted(image, image));
  const at::Tensor left_out = rank.ge(width).logical_or_(image.ge(images));
  rank.add_(image, width).masked_fill_(left_out, images * width);
  return allocate_result({boxes.size(0)}, rows.options()).index_copy_(0, rows, rank);
}

// For each box, image * max_boxes + its rank among that image's boxes; one past the table if it has no place there.
at::Tensor roi_score_slots(const at::Tensor& boxes, c10::SymInt num_images, c10::SymInt max_boxes) {
  check_arguments(boxes, num_images, max_boxes);
  if (boxes.is_meta()) {
    return allocate_result({boxes.sym_size(0)}, boxes.options().dtype(at::kLong));
  }
  select::Choices choices = engines::start_choices("slots");
  choices.record("aten", "it has no kernel of its own");
  engines::end_choices({"roi_score_reshape", boxes}, choices);
  const auto images = static_cast<int>(num_images.expect_int());
  const int64_t width = max_boxes.expect_int();
  if (!boxes.is_cpu() && !strict_checks()) {
    return slots_on_cuda(boxes, images, width);
  }
  const HeldBoxes held(boxes.cpu(), std::nullopt);
  held.check_rows(images, 1);
  return slots_on_cpu(held, images, width).to(boxes.device());
}

void check_fill_value(double value, const at::Tensor& scores) {
  with_float_type(scores.scalar_type(), [&](auto stored) {
    const auto most = static_cast<double>(std::numeric_limits<decltype(stored)>::max());
    TORCH_CHECK_VALUE(!std::isfinite(value) || std::abs(value) <= most, "fill_value must be infinite or fit in the ",
                      dtype_name(scores.scalar_type()), " of scores, but is ", value);
  });
}

// Made of differentiable operators.
at::Tensor roi_score_reshape(const at::Tensor& scores, const at::Tensor& boxes, c10::SymInt num_images,
                             c10::SymInt max_boxes, double fill_value) {
  check_rank(scores, "scores", 2, "(K, classes)");
  check_floating(scores, "scores");
  check_fill_value(fill_value, scores);
  check_arguments(boxes, num_images, max_boxes);
  check_same_device(boxes, "boxes", scores, "scores");
  const c10::SymInt classes = scores.sym_size(1);
  check_shape(scores, "scores", {boxes.sym_size(0), classes}, ", a row for each of boxes");
  const at::Tensor slots = call_by_name("roi_ops::roi_score_slots", {boxes.detach(), num_images, max_boxes});
  // The last row takes the boxes that have no place.
  const c10::SymInt places = num_images * max_boxes;
  const at::Tensor blank = scores.new_full_symint({places + 1, classes}, fill_value);
  // vmap cannot copy in place where only the boxes are batched.
  const at::Tensor rows =
      transforms_active() ? blank.index_copy(0, slots, scores) : blank.index_copy_(0, slots, scores);
  // A single view needs a single copy of the gradient, but as_strided has none for sizes that depend on data.
  const at::Tensor tables =
      places.has_hint() && classes.has_hint()
          ? rows.as_strided_symint({num_images, classes, max_boxes}, {max_boxes * classes, 1, classes})
          : rows.narrow_symint(0, 0, places).view_symint({num_images, max_boxes, classes}).transpose(1, 2);
  const at::Tensor result = tables.clone(at::MemoryFormat::Contiguous);
  // The CPU has raised for a box with no place. CUDA and an exported graph cannot, so they give NaN.
  if (!boxes.is_cpu() || at::isTensorSubclassLike(boxes)) {
    const at::Tensor is_box = boxes.detach().select(1, 0).to(compute_dtype(boxes)).ne(-1);
    // In onnxruntime, `any` of no rows is true.
    result.masked_fill_(slots.eq(places).logical_and(is_box).sum().gt(0), NAN);
  }
  return result.unsqueeze(3);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library, "roi_score_slots(Tensor boxes, SymInt num_images, SymInt max_boxes) -> Tensor",
                  TORCH_FN(roi_score_slots), torch::CppFunction::makeFallthrough());
  library.def(
      "roi_score_reshape(Tensor scores, Tensor boxes, SymInt num_images, SymInt max_boxes, float fill_value=0.0) -> "
      "Tensor");
  implement_composite(library, "roi_score_reshape", TORCH_FN(roi_score_reshape));
}

}  // namespace roi_ops
