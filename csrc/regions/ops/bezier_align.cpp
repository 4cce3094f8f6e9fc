// RoIAlign between two Bezier curves.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

Regions describe_bezier_align(const at::Tensor& input, const at::Tensor& curves, c10::SymIntArrayRef output_size,
                              double spatial_scale, at::IntArrayRef sampling_ratio, bool aligned) {
  Regions regions =
      regions_on("bezier_align", BinKind::Upright, input, curves, output_size, spatial_scale, BoxForm::Curves);
  regions.has_curves = true;
  sample_as_roi_align(regions.sampling, aligned);
  if (aligned) {
    // Level text has no extent in y. A tiny one gives its adaptive grid the one sample that nearly level text has.
    regions.sampling.min_extent = 0x1p-64;
  }
  regions.sampling.ratio = checked_sampling_ratio(sampling_ratio);
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_bezier_align, ScaleX>(
      "bezier_align", "Tensor curves, SymInt[2] output_size, float spatial_scale, int[2] sampling_ratio, bool aligned")
      .define(library);
}

}  // namespace roi_ops
