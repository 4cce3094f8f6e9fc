// RoIAlign on a pyramid; one map is its one-level case.
#include "binding/checks.h"
#include "regions/ops/common/region_schema.h"
#include "regions/ops/common/regions.h"

namespace roi_ops {
namespace {

// The arguments that the operator and its transpose share. In max mode, `indices` fixes the samples that are taken.
constexpr const char* kRoIAlignSchema =
    "Tensor boxes, Tensor? levels, Tensor? indices, float[] spatial_scales, SymInt[2] output_size, "
    "int[2] sampling_ratio, bool aligned, float offset, str mode, str convention, float canonical_size, "
    "int canonical_level";

using Scales = at::ArrayRef<double>;

struct Options {
  Scales spatial_scales;
  c10::SymIntArrayRef output_size;
  at::IntArrayRef sampling_ratio;
  bool aligned;
  double offset;
  std::string_view mode;
  std::string_view convention;
  double canonical_size;
  int64_t canonical_level;
  std::optional<Scales> scales_x;
};

Sampling checked_sampling(const Options& options) {
  TORCH_CHECK_VALUE(options.convention == "torchvision" || options.convention == "megengine",
                    "convention must be 'torchvision' or 'megengine', but is '", options.convention, "'");
  Sampling sampling;
  if (options.convention == "megengine") {
    sampling.convention = Convention::MegEngine;
  } else {
    sample_as_roi_align(sampling, options.aligned);
  }
  sampling.ratio = checked_sampling_ratio(options.sampling_ratio);
  sampling.offset = checked_finite(options.offset, "offset");
  return sampling;
}

Regions checked_regions(at::TensorList maps, const at::Tensor& boxes, const OptionalTensor& levels,
                        const OptionalTensor& indices, const Options& options) {
  check_boxes(boxes, levels, maps[0], map_name(0, maps.size()));
  Regions regions = {"roi_align", checked_sampling(options), {}, boxes, levels, {}, {}, std::nullopt};
  set_output_size(regions, options.output_size);
  set_pyramid(regions, maps.size(), options.spatial_scales, options.scales_x, options.canonical_size,
              options.canonical_level);
  choose_reduction(regions, options.mode, indices, maps[0].sym_size(1));
  return regions;
}

template <bool WithIndices>
auto roi_align(at::TensorList features, const at::Tensor& boxes, const OptionalTensor& levels,
               const OptionalTensor& indices, Scales spatial_scales, c10::SymIntArrayRef output_size,
               at::IntArrayRef sampling_ratio, bool aligned, double offset, std::string_view mode,
               std::string_view convention, double canonical_size, int64_t canonical_level,
               std::optional<at::MemoryFormat> memory_format, std::optional<Scales> scales_x) {
  check_maps(features);
  const Regions regions = checked_regions(features, boxes, levels, indices,
                                          {spatial_scales, output_size, sampling_ratio, aligned, offset, mode,
                                           convention, canonical_size, canonical_level, scales_x});
  const at::MemoryFormat format = result_format(memory_format, features[0]);
  if constexpr (WithIndices) {
    return pool_with_argmax(regions, features, format, format);
  } else {
    return pool(regions, features, format);
  }
}

std::vector<at::Tensor> roi_align_backward(const at::Tensor& grad, const at::Tensor& boxes,
                                           const OptionalTensor& levels, const OptionalTensor& indices,
                                           Scales spatial_scales, c10::SymIntArrayRef output_size,
                                           at::IntArrayRef sampling_ratio, bool aligned, double offset,
                                           std::string_view mode, std::string_view convention, double canonical_size,
                                           int64_t canonical_level, c10::SymIntArrayRef shapes,
                                           const c10::List<bool>& channels_last, std::optional<Scales> scales_x) {
  std::vector<at::Tensor> gradients = allocate_map_gradients(grad, shapes, channels_last);
  const Regions regions = checked_regions(gradients, boxes, levels, indices,
                                          {spatial_scales, output_size, sampling_ratio, aligned, offset, mode,
                                           convention, canonical_size, canonical_level, scales_x});
  pool_transposed(regions, gradients, grad);
  return gradients;
}

template <auto Derivative>
at::Tensor roi_align_box_derivative(const at::Tensor& factor, const at::Tensor& boxes, const OptionalTensor& levels,
                                    const OptionalTensor& indices, Scales spatial_scales,
                                    c10::SymIntArrayRef output_size, at::IntArrayRef sampling_ratio, bool aligned,
                                    double offset, std::string_view mode, std::string_view convention,
                                    double canonical_size, int64_t canonical_level, at::TensorList features,
                                    std::optional<Scales> scales_x) {
  check_maps(features);
  const Options options = {spatial_scales, output_size, sampling_ratio, aligned,         offset,
                           mode,           convention,  canonical_size, canonical_level, scales_x};
  return Derivative(checked_regions(features, boxes, levels, indices, options), features, factor);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  const RegionSchema schema = {"roi_align", kRoIAlignSchema, "boxes", "float[]? spatial_scales_x=None",
                               /*flag=*/"", /*pyramid=*/true};
  schema.define_forward(library, TORCH_FN(roi_align<true>), "(Tensor, Tensor)");
  schema.define_values(library, TORCH_FN(roi_align<false>));
  schema.define_backward(library, TORCH_FN(roi_align_backward));
  schema.define_box_derivatives(library, TORCH_FN(roi_align_box_derivative<box_gradient>),
                                TORCH_FN(roi_align_box_derivative<box_tangent>));
}

}  // namespace roi_ops
