// RoIPool: the maximum or the mean of whole pixels.
#include "regions/ops/common/one_map.h"

namespace roi_ops {
namespace {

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

// The argmax is the row-major index of a pixel, or -1. Only the backward pass reads it, and fastest in channels_last.
std::tuple<at::Tensor, at::Tensor> roi_pool(const at::Tensor& input, const at::Tensor& boxes,
                                            const OptionalTensor& indices, c10::SymIntArrayRef output_size,
                                            double spatial_scale, std::string_view mode, std::string_view convention,
                                            std::optional<at::MemoryFormat> memory_format, ScaleX scale_x) {
  const Regions regions = UprightMap<describe_roi_pool>::describe(input, boxes, indices, output_size, spatial_scale,
                                                                  mode, convention, scale_x);
  return pool_with_argmax(regions, input, result_format(memory_format, input), at::MemoryFormat::ChannelsLast);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  const RegionSchema schema = {
      "roi_pool", "Tensor boxes, Tensor? indices, SymInt[2] output_size, float spatial_scale, str mode, str convention",
      /*parameter=*/"", kScaleX};
  schema.define_forward(library, TORCH_FN(roi_pool), "(Tensor, Tensor)");
  UprightMap<describe_roi_pool>::define_values(library, schema);
  UprightMap<describe_roi_pool>::define_derivatives(library, schema);
}

}  // namespace roi_ops
