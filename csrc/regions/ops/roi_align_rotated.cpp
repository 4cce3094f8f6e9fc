// RoIAlign of rotated boxes, on one map and on a pyramid.
#include <c10/util/MathConstants.h>

#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

void sample_rotated(Regions& regions, at::IntArrayRef sampling_ratio, bool aligned, bool degrees, bool clockwise) {
  Sampling& sampling = regions.sampling;
  sample_as_roi_align(sampling, aligned);
  sampling.ratio = checked_sampling_ratio(sampling_ratio);
  sampling.radians_per_unit = (degrees ? c10::pi<double> / 180 : 1) * (clockwise ? -1 : 1);
  regions.orientations.full_turn = degrees ? 360 : 2 * c10::pi<double>;
}

Regions describe_roi_align_rotated(const at::Tensor& input, const at::Tensor& boxes, c10::SymIntArrayRef output_size,
                                   double spatial_scale, at::IntArrayRef sampling_ratio, bool aligned, bool degrees,
                                   bool clockwise) {
  Regions regions = regions_on("roi_align_rotated", BinKind::Rotated, input, boxes, output_size, spatial_scale);
  sample_rotated(regions, sampling_ratio, aligned, degrees, clockwise);
  return regions;
}

Regions describe_rotated_pyramid(at::TensorList maps, const at::Tensor& boxes, const OptionalTensor& levels,
                                 at::ArrayRef<double> spatial_scales, c10::SymIntArrayRef output_size,
                                 at::IntArrayRef sampling_ratio, bool aligned, bool degrees, bool clockwise,
                                 double canonical_size, int64_t canonical_level) {
  Regions regions = regions_on_pyramid("multiscale_roi_align_rotated", BinKind::Rotated, maps, boxes, levels,
                                       output_size, spatial_scales, canonical_size, canonical_level);
  sample_rotated(regions, sampling_ratio, aligned, degrees, clockwise);
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_roi_align_rotated, OrientationCount>(
      "roi_align_rotated",
      "Tensor boxes, SymInt[2] output_size, float spatial_scale, int[2] sampling_ratio, bool aligned, bool degrees, "
      "bool clockwise",
      "boxes")
      .define(library);
  RegionOperator<describe_rotated_pyramid, OrientationCount>(
      "multiscale_roi_align_rotated",
      "Tensor boxes, Tensor? levels, float[] spatial_scales, SymInt[2] output_size, int[2] sampling_ratio, "
      "bool aligned, bool degrees, bool clockwise, float canonical_size, int canonical_level",
      "boxes")
      .define(library);
}

}  // namespace roi_ops
