// RoIPool: the maximum or the mean of whole pixels.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

// The argmax is the row-major index of a pixel, or -1.
Regions describe_roi_pool(const at::Tensor& input, const at::Tensor& boxes, const OptionalTensor& indices,
                          c10::SymIntArrayRef output_size, double spatial_scale, std::string_view mode,
                          std::string_view convention) {
  Regions regions = regions_on("roi_pool", BinKind::Pixels, input, boxes, output_size, spatial_scale);
  TORCH_CHECK_VALUE(convention == "torchvision" || convention == "mmcv",
                    "convention must be 'torchvision' or 'mmcv', but is '", convention, "'");
  regions.sampling.convention = convention == "mmcv" ? Convention::MmcvPool : Convention::Pool;
  regions.sampling.min_extent = convention == "mmcv" ? 0 : 1;
  choose_reduction(regions, mode, indices, input.sym_size(1));
  return regions;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_roi_pool, ScaleX>(
      "roi_pool", "Tensor boxes, Tensor? indices, SymInt[2] output_size, float spatial_scale, str mode, str convention")
      .define_with_argmax(library);
}

}  // namespace roi_ops
