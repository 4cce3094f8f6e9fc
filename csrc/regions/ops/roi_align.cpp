// RoIAlign on a pyramid; one map is its one-level case.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

// In max mode, `indices` fixes the samples that are taken.
Regions describe_roi_align(at::TensorList features, const at::Tensor& boxes, const OptionalTensor& levels,
                           const OptionalTensor& indices, at::ArrayRef<double> spatial_scales,
                           c10::SymIntArrayRef output_size, at::IntArrayRef sampling_ratio, bool aligned, double offset,
                           std::string_view mode, std::string_view convention, double canonical_size,
                           int64_t canonical_level) {
  Regions regions = regions_on_pyramid("roi_align", BinKind::Upright, features, boxes, levels, output_size,
                                       spatial_scales, canonical_size, canonical_level);
  TORCH_CHECK_VALUE(convention == "torchvision" || convention == "megengine",
                    "convention must be 'torchvision' or 'megengine', but is '", convention, "'");
  if (convention == "megengine") {
    regions.sampling.convention = Convention::MegEngine;
  } else {
    sample_as_roi_align(regions.sampling, aligned);
  }
  regions.sampling.ratio = checked_sampling_ratio(sampling_ratio);
  regions.sampling.offset = checked_finite(offset, "offset");
  choose_reduction(regions, mode, indices, features[0].sym_size(1));
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_roi_align, ScalesX>(
      "roi_align",
      "Tensor boxes, Tensor? levels, Tensor? indices, float[] spatial_scales, SymInt[2] output_size, "
      "int[2] sampling_ratio, bool aligned, float offset, str mode, str convention, float canonical_size, "
      "int canonical_level",
      "boxes")
      .define_with_argmax(library);
}

}  // namespace roi_ops
