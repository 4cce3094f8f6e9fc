// RoIAlign and average RoIPool in which every bin reads channels of its own.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

Regions plane_for_each_bin(const char* name, BinKind kind, const at::Tensor& input, const at::Tensor& boxes,
                           c10::SymIntArrayRef output_size, double spatial_scale) {
  // The bins decide the channels of the result, so a traced graph is fixed to their number.
  c10::SymDimVector fixed_size;
  for (const c10::SymInt& bins : output_size) {
    fixed_size.emplace_back(bins.guard_int(__FILE__, __LINE__));
  }
  Regions regions = regions_on(name, kind, input, boxes, fixed_size, spatial_scale);
  split_into_planes(regions, regions.sampling.bins, input, "the number of bins in output_size");
  return regions;
}

Regions describe_ps_roi_align(const at::Tensor& input, const at::Tensor& boxes, c10::SymIntArrayRef output_size,
                              double spatial_scale, at::IntArrayRef sampling_ratio) {
  Regions regions = plane_for_each_bin("ps_roi_align", BinKind::Upright, input, boxes, output_size, spatial_scale);
  sample_as_roi_align(regions.sampling, /*aligned=*/true);
  regions.sampling.ratio = checked_sampling_ratio(sampling_ratio);
  return regions;
}

Regions describe_ps_roi_pool(const at::Tensor& input, const at::Tensor& boxes, c10::SymIntArrayRef output_size,
                             double spatial_scale) {
  Regions regions = plane_for_each_bin("ps_roi_pool", BinKind::Pixels, input, boxes, output_size, spatial_scale);
  regions.sampling.convention = Convention::PsPool;
  regions.sampling.min_extent = 1;
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_ps_roi_align, ScaleX>(
      "ps_roi_align", "Tensor boxes, SymInt[2] output_size, float spatial_scale, int[2] sampling_ratio", "boxes")
      .define(library);
  RegionOperator<describe_ps_roi_pool, ScaleX>("ps_roi_pool",
                                               "Tensor boxes, SymInt[2] output_size, float spatial_scale")
      .define(library);
}

}  // namespace roi_ops
