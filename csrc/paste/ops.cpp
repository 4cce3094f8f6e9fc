// Pasting masks into images, and its transpose.
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/box_rows.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "paste/plan.h"
#include "regions/ops/common/boxes.h"

namespace roi_ops {
namespace {

struct SideLimits {
  int least;
  int most;
};

constexpr SideLimits kMaskSides = {1, kMaxMaskSide};
constexpr SideLimits kImageSides = {0, kMaxMapSide};

// Checks what both directions have, and returns the shape of the result: that of `planes`, with the sides of `size`.
c10::SymDimVector pasted_shape(const at::Tensor& planes, std::string_view name, SideLimits own_sides,
                               const at::Tensor& boxes, c10::SymIntArrayRef size, std::string_view size_name,
                               SideLimits sides, std::string_view convention) {
  check_dense(planes, name);
  check_rank(planes, name, planes.dim() == 4 ? 4 : 3, "(K, height, width), or rank 4, as (K, C, height, width)");
  check_floating(planes, name);
  c10::SymDimVector shape(planes.sym_sizes().begin(), planes.sym_sizes().end() - 2);
  checked_pair(known_sizes(planes.sym_sizes().slice(shape.size())), "the height and width of " + std::string(name),
               own_sides.least, own_sides.most);
  TORCH_CHECK_VALUE(known_sizes(shape).back() <= kMaxCount, name, " must have at most ", kMaxCount,
                    " rows and channels, but has shape ", planes.sym_sizes());
  check_shape(boxes, "boxes", {shape[0], 4}, ", a row (x1, y1, x2, y2) for each of " + std::string(name));
  check_box_dtype(boxes, "boxes");
  check_box_count(boxes, "boxes");
  check_same_device(boxes, "boxes", planes, name);
  checked_pair(known_sizes(size), size_name, sides.least, sides.most);
  TORCH_CHECK_VALUE(convention == "detectron2" || convention == "torchvision",
                    "convention must be 'detectron2' or 'torchvision', but is '", convention, "'");
  shape.append(size.begin(), size.end());
  check_sizes(shape, size_name);
  return shape;
}

PasteCall describe_paste(const at::Tensor& masks, const at::Tensor& images, const HeldBoxes& boxes,
                         std::string_view convention) {
  const bool has_channels = masks.dim() == 4;
  const auto strides = [&](const at::Tensor& tensor) {
    return Strided{const_cast<void*>(tensor.const_data_ptr()), tensor.stride(0), has_channels ? tensor.stride(1) : 0,
                   tensor.stride(-2), tensor.stride(-1)};
  };
  const auto sides = [](const at::Tensor& tensor) {
    return PerAxis<int>{static_cast<int>(tensor.size(-2)), static_cast<int>(tensor.size(-1))};
  };
  return {boxes.table(),
          strides(masks),
          strides(images),
          has_channels ? static_cast<int>(masks.size(1)) : 1,
          sides(masks),
          sides(images),
          convention == "torchvision" ? PasteConvention::Torchvision : PasteConvention::Detectron2};
}

at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, c10::SymIntArrayRef image_size,
                       std::string_view convention, std::optional<double> threshold) {
  const auto shape = pasted_shape(masks, "masks", kMaskSides, boxes, image_size, "image_size", kImageSides, convention);
  TORCH_CHECK_VALUE(!std::isnan(threshold.value_or(0)), "threshold must not be NaN");
  at::Tensor images = allocate_result(shape, masks.options().dtype(threshold ? at::kBool : masks.scalar_type()));
  if (!images.is_meta() && images.numel() > 0) {
    const c10::DeviceGuard guard(masks.device());
    const HeldBoxes held(boxes, std::nullopt);
    PasteCall call = describe_paste(masks, images, held, convention);
    call.has_threshold = threshold.has_value();
    call.threshold = rounded_to(masks.scalar_type(), threshold.value_or(0));
    engines::run(engines::paste, {"paste_masks", masks}, call);
  }
  return images;
}

at::Tensor paste_masks_backward(const at::Tensor& grad, const at::Tensor& boxes, c10::SymIntArrayRef mask_size,
                                std::string_view convention) {
  const auto shape = pasted_shape(grad, "grad", kImageSides, boxes, mask_size, "mask_size", kMaskSides, convention);
  at::Tensor masks = allocate_result(shape, grad.options());
  if (!masks.is_meta() && masks.numel() > 0) {
    const c10::DeviceGuard guard(grad.device());
    const HeldBoxes held(boxes, std::nullopt);
    engines::run(engines::paste_backward, {"paste_masks", grad}, describe_paste(masks, grad, held, convention));
  }
  return masks;
}

// Each direction takes the sides of the other's first argument.
LinearRule paste_rule(const char* transpose, size_t argument_count) {
  return {transpose, [argument_count](torch::jit::Stack& arguments) {
            const c10::SymIntArrayRef shape = arguments[0].toTensor().sym_sizes();
            arguments[2] = shape.slice(shape.size() - 2);
            arguments.resize(argument_count);
          }};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  LinearRule rule = paste_rule("roi_ops::paste_masks_backward", 4);
  rule.threshold = 4;
  define_operator(library,
                  "paste_masks(Tensor masks, Tensor boxes, SymInt[2] image_size, str convention=\"detectron2\", "
                  "float? threshold=None) -> Tensor",
                  TORCH_FN(paste_masks), linear_autograd(std::move(rule)));
  define_operator(library,
                  "paste_masks_backward(Tensor grad, Tensor boxes, SymInt[2] mask_size, "
                  "str convention=\"detectron2\") -> Tensor",
                  TORCH_FN(paste_masks_backward), linear_autograd(paste_rule("roi_ops::paste_masks", 5)));
}

}  // namespace roi_ops
