// Precise RoI pooling: the exact mean of the interpolated map over each bin, with a gradient for the boxes.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

Regions describe_precise_roi_pool(const at::Tensor& input, const at::Tensor& boxes, c10::SymIntArrayRef output_size,
                                  double spatial_scale) {
  return regions_on("precise_roi_pool", BinKind::Precise, input, boxes, output_size, spatial_scale);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_precise_roi_pool, ScaleX>("precise_roi_pool",
                                                    "Tensor boxes, SymInt[2] output_size, float spatial_scale", "boxes")
      .define(library);
}

}  // namespace roi_ops
