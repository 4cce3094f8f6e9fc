// Operators on one map, from a function that checks their arguments and describes the call.
#pragma once

#include "binding/checks.h"
#include "regions/ops/common/region_schema.h"
#include "regions/ops/common/regions.h"

namespace roi_ops {

// The start of a description of a call on a map of two axes.
inline Regions regions_on(const char* name, BinKind kind, const at::Tensor& input, const at::Tensor& boxes,
                          c10::SymIntArrayRef output_size, double spatial_scale,
                          std::optional<BoxForm> form = std::nullopt) {
  check_maps(input);
  check_boxes(boxes, std::nullopt, input, "input", form.value_or(box_form(kind)));
  Regions regions = {name};
  regions.boxes = boxes;
  regions.scales = {{checked_positive(spatial_scale, "spatial_scale"), spatial_scale}};
  regions.sampling.kind = kind;
  set_output_size(regions, output_size);
  return regions;
}

// `reason` says where the number of planes comes from.
inline void split_into_planes(Regions& regions, PerAxis<int> groups, const at::Tensor& input, std::string_view reason) {
  const int64_t planes = int64_t{groups.y} * groups.x;
  TORCH_CHECK_VALUE(holds((input.sym_size(1) % planes).sym_eq(0)), reason, ", ", planes,
                    ", must divide the channels of input, but its shape is ", input.sym_sizes());
  regions.sampling.groups = groups;
}

// The last argument of the upright operators. Where it is given, spatial_scale is that of y.
constexpr const char* kScaleX = "float? spatial_scale_x=None";
using ScaleX = std::optional<double>;

inline void set_last(Regions& regions, const at::Tensor& /*map*/, ScaleX scale) {
  if (scale) {
    regions.scales[0].x = checked_positive(*scale, "spatial_scale");
  }
}

// The last argument of the rotated operators.
constexpr const char* kOrientations = "int orientations=1";

inline void set_last(Regions& regions, const at::Tensor& map, int64_t orientations) {
  TORCH_CHECK_VALUE(orientations >= 1 && orientations <= kMaxOrientations, "orientations must be from 1 to ",
                    kMaxOrientations, ", but is ", orientations);
  TORCH_CHECK_VALUE(holds((map.sym_size(1) % orientations).sym_eq(0)), "orientations, ", orientations,
                    ", must divide the channels, but there are ", map.sym_size(1));
  regions.orientations.count = static_cast<int>(orientations);
}

// Last is the type of one of those, or nothing.
template <auto Describe, int Rank = 4, class... Last>
struct OneMap;

template <auto Describe>
using UprightMap = OneMap<Describe, 4, ScaleX>;

template <class... Shared, Regions (*Describe)(const at::Tensor&, Shared...), int Rank, class... Last>
struct OneMap<Describe, Rank, Last...> {
  static Regions describe(const at::Tensor& input, Shared... shared, Last... last) {
    Regions regions = Describe(input, shared...);
    (set_last(regions, input, last), ...);
    return regions;
  }

  // All of the schema's operators, if the first has one result.
  static void define(torch::Library& library, const RegionSchema& schema) {
    schema.define_forward(library, TORCH_FN(forward), "Tensor");
    define_derivatives(library, schema);
  }

  static void define_values(torch::Library& library, const RegionSchema& schema) {
    schema.define_values(library, TORCH_FN(forward));
  }

  static void define_derivatives(torch::Library& library, const RegionSchema& schema) {
    schema.define_backward(library, TORCH_FN(backward));
    if (schema.parameter == "boxes") {
      schema.define_box_derivatives(library, TORCH_FN((derivatives<box_gradient, false>)),
                                    TORCH_FN((derivatives<box_tangent, false>)));
    } else if (schema.parameter == "offsets") {
      schema.define_box_derivatives(library, TORCH_FN((derivatives<box_gradient, true>)),
                                    TORCH_FN((derivatives<box_tangent, true>)));
    }
  }

 private:
  static at::Tensor forward(const at::Tensor& input, Shared... shared, std::optional<at::MemoryFormat> memory_format,
                            Last... last) {
    const Regions regions = describe(input, shared..., last...);
    return pool(regions, input, result_format(memory_format, input));
  }

  static at::Tensor backward(const at::Tensor& grad, Shared... shared, c10::SymIntArrayRef shapes,
                             const c10::List<bool>& channels_last, Last... last) {
    TORCH_CHECK_VALUE(channels_last.size() == 1, "channels_last must have one entry, but has ", channels_last.size());
    at::Tensor gradient = allocate_map_gradients(grad, shapes, channels_last, Rank)[0];
    pool_transposed(describe(gradient, shared..., last...), gradient, grad);
    return gradient;
  }

  template <auto Derivative, bool OfOffsets>
  static at::Tensor derivatives(const at::Tensor& factor, Shared... shared, const at::Tensor& input, Last... last) {
    const Regions regions = describe(input, shared..., last...);
    TORCH_CHECK_TYPE(!OfOffsets || given(regions.offsets), "offsets must be a tensor, but is None");
    return Derivative(regions, input, factor);
  }
};

}  // namespace roi_ops
