// RoIAlign of rotated boxes, on one map and on a pyramid.
#include <c10/util/MathConstants.h>

#include "regions/ops/common/one_map.h"

namespace roi_ops {
namespace {

void sample_rotated(Regions& regions, at::IntArrayRef sampling_ratio, bool aligned, bool degrees, bool clockwise) {
  Sampling& sampling = regions.sampling;
  sampling.kind = BinKind::Rotated;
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
  check_maps(maps);
  check_boxes(boxes, levels, maps[0], map_name(0, maps.size()), BoxForm::Rotated);
  Regions regions = {"multiscale_roi_align_rotated", {}, {}, boxes, levels};
  sample_rotated(regions, sampling_ratio, aligned, degrees, clockwise);
  set_output_size(regions, output_size);
  set_pyramid(regions, maps.size(), spatial_scales, std::nullopt, canonical_size, canonical_level);
  return regions;
}

// What OneMap does, for a list of maps.
template <auto Describe>
struct Pyramid;

template <class... Shared, Regions (*Describe)(at::TensorList, Shared...)>
struct Pyramid<Describe> {
  static void define(torch::Library& library, const RegionSchema& schema) {
    schema.define_forward(library, TORCH_FN(forward), "Tensor");
    schema.define_backward(library, TORCH_FN(backward));
    schema.define_box_derivatives(library, TORCH_FN(derivative<box_gradient>), TORCH_FN(derivative<box_tangent>));
  }

 private:
  static Regions describe(at::TensorList maps, Shared... shared, int64_t orientations) {
    Regions regions = Describe(maps, shared...);
    set_last(regions, maps[0], orientations);
    return regions;
  }

  static at::Tensor forward(at::TensorList features, Shared... shared, std::optional<at::MemoryFormat> memory_format,
                            int64_t orientations) {
    const Regions regions = describe(features, shared..., orientations);
    return pool(regions, features, result_format(memory_format, features[0]));
  }

  static std::vector<at::Tensor> backward(const at::Tensor& grad, Shared... shared, c10::SymIntArrayRef shapes,
                                          const c10::List<bool>& channels_last, int64_t orientations) {
    std::vector<at::Tensor> gradients = allocate_map_gradients(grad, shapes, channels_last);
    pool_transposed(describe(gradients, shared..., orientations), gradients, grad);
    return gradients;
  }

  template <auto Derivative>
  static at::Tensor derivative(const at::Tensor& factor, Shared... shared, at::TensorList features,
                               int64_t orientations) {
    return Derivative(describe(features, shared..., orientations), features, factor);
  }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  OneMap<describe_roi_align_rotated, 4, int64_t>::define(
      library, {"roi_align_rotated",
                "Tensor boxes, SymInt[2] output_size, float spatial_scale, int[2] sampling_ratio, "
                "bool aligned, bool degrees, bool clockwise",
                "boxes", kOrientations});
  Pyramid<describe_rotated_pyramid>::define(
      library, {"multiscale_roi_align_rotated",
                "Tensor boxes, Tensor? levels, float[] spatial_scales, SymInt[2] output_size, int[2] sampling_ratio, "
                "bool aligned, bool degrees, bool clockwise, float canonical_size, int canonical_level",
                "boxes", kOrientations, /*flag=*/"", /*pyramid=*/true});
}

}  // namespace roi_ops
