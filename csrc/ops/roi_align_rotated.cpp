// RoIAlign of rotated boxes.
#include <c10/util/MathConstants.h>

#include "ops/common/one_map.h"

namespace roi_ops {
namespace {

Regions describe_roi_align_rotated(const at::Tensor& input, const at::Tensor& boxes, c10::SymIntArrayRef output_size,
                                   double spatial_scale, at::IntArrayRef sampling_ratio, bool aligned, bool degrees,
                                   bool clockwise) {
  Regions regions = regions_on("roi_align_rotated", BinKind::Rotated, input, boxes, output_size, spatial_scale);
  sample_as_roi_align(regions.sampling, aligned);
  regions.sampling.ratio = checked_sampling_ratio(sampling_ratio);
  regions.sampling.radians_per_unit = (degrees ? c10::pi<double> / 180 : 1) * (clockwise ? -1 : 1);
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  OneMap<describe_roi_align_rotated>::define(
      library, {"roi_align_rotated",
                "Tensor boxes, SymInt[2] output_size, float spatial_scale, int[2] sampling_ratio, "
                "bool aligned, bool degrees, bool clockwise",
                "boxes"});
}

}  // namespace roi_ops
