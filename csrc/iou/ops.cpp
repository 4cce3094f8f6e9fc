// The IoU of upright or rotated boxes.
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "binding/backends.h"
#include "binding/box_rows.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "iou/plan.h"

namespace roi_ops {
namespace {

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view mode, bool aligned,
                   bool degrees, bool clockwise) {
  const bool rotated = check_box_rows(boxes1, "boxes1", 2, "M");
  check_box_rows(boxes2, "boxes2", 2, "N");
  check_shape(boxes2, "boxes2", {(aligned ? boxes1 : boxes2).sym_size(0), boxes1.sym_size(1)},
              aligned ? ", that of boxes1, since aligned is True" : ", with the columns of boxes1");
  check_same_device(boxes2, "boxes2", boxes1, "boxes1");
  TORCH_CHECK_VALUE(mode == "iou" || mode == "iof", "mode must be 'iou' or 'iof', but is '", mode, "'");

  const at::ScalarType dtype = c10::promoteTypes(compute_dtype(boxes1), compute_dtype(boxes2));
  const c10::SymInt shape[] = {boxes1.sym_size(0), boxes2.sym_size(0)};
  at::Tensor result = allocate_result({shape, aligned ? 1U : 2U}, boxes1.options().dtype(dtype));
  if (!result.is_meta() && result.numel() > 0) {
    const c10::DeviceGuard guard(result.device());
    const at::ScalarType exact = c10::promoteTypes(coordinate_dtype(boxes1), coordinate_dtype(boxes2));
    const at::Tensor first = boxes1.to(exact);
    const at::Tensor second = boxes2.to(exact);
    engines::run(engines::box_iou, {"box_iou", first},
                 {describe_box_rows(first),
                  describe_box_rows(second),
                  {rotated, degrees, clockwise},
                  mode == "iof",
                  aligned,
                  dtype == at::kDouble,
                  result.mutable_data_ptr()});
  }
  return result;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library,
                  "box_iou(Tensor boxes1, Tensor boxes2, str mode=\"iou\", bool aligned=False, bool degrees=False, "
                  "bool clockwise=False) -> Tensor",
                  TORCH_FN(box_iou), torch::autograd::autogradNotImplementedFallback());
}

}  // namespace roi_ops
