// Aligned RoIAlign whose bins are each moved by an offset.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

Regions describe_deform_roi_pool(const at::Tensor& input, const at::Tensor& boxes, const OptionalTensor& offsets,
                                 c10::SymIntArrayRef output_size, double spatial_scale, at::IntArrayRef sampling_ratio,
                                 double offset_scale) {
  Regions regions = regions_on("deform_roi_pool", BinKind::Upright, input, boxes, output_size, spatial_scale);
  sample_as_roi_align(regions.sampling, /*aligned=*/true);
  regions.sampling.ratio = checked_sampling_ratio(sampling_ratio);
  regions.offset_scale = checked_finite(offset_scale, "offset_scale");
  if (given(offsets)) {
    check_shape(*offsets, "offsets", pooled_shape(regions, 2), ", an x and a y for each bin of each of boxes");
    check_floating(*offsets, "offsets");
    check_same_device(*offsets, "offsets", input, "input");
    regions.offsets = offsets;
  }
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_deform_roi_pool, ScaleX>(
      "deform_roi_pool",
      "Tensor boxes, Tensor? offsets, SymInt[2] output_size, float spatial_scale, int[2] "
      "sampling_ratio, float offset_scale",
      "offsets")
      .define(library);
}

}  // namespace roi_ops
