// Registers a region operator, its transpose and their derivatives, given one function that checks the arguments and
// describes the call. That function takes a map or a list of maps, and then the schema's shared arguments.
#pragma once

#include "binding/checks.h"
#include "regions/ops/common/region_schema.h"
#include "regions/ops/common/regions.h"

namespace roi_ops {

// Arguments that several operators have. They come last and have defaults, so adding one keeps stored programs valid.

// Where it is given, spatial_scale is that of y.
struct ScaleX {
  using Type = std::optional<double>;
  static constexpr const char* kSchema = "float? spatial_scale_x=None";

  static void apply(Regions& regions, at::TensorList /*maps*/, Type scale) {
    regions.scales[0].x = scale ? checked_positive(*scale, "spatial_scale") : regions.scales[0].x;
  }
};

struct ScalesX {
  using Type = std::optional<at::ArrayRef<double>>;
  static constexpr const char* kSchema = "float[]? spatial_scales_x=None";

  static void apply(Regions& regions, at::TensorList maps, Type scales) {
    for (size_t index = 0; scales && index < maps.size(); ++index) {
      regions.scales[index].x = checked_scale(*scales, index, maps.size(), "spatial_scales_x");
    }
  }
};

struct OrientationCount {
  using Type = int64_t;
  static constexpr const char* kSchema = "int orientations=1";

  static void apply(Regions& regions, at::TensorList maps, Type count) {
    TORCH_CHECK_VALUE(count >= 1 && count <= kMaxOrientations, "orientations must be from 1 to ", kMaxOrientations,
                      ", but is ", count);
    TORCH_CHECK_VALUE(holds((maps[0].sym_size(1) % count).sym_eq(0)), "orientations, ", count,
                      ", must divide the channels, but there are ", maps[0].sym_size(1));
    regions.orientations.count = static_cast<int>(count);
  }
};

template <auto Describe>
constexpr int kMapRank = 4;

template <auto Describe, class... Trailing>
class RegionOperator;

template <class Maps, class... Shared, Regions (*Describe)(Maps, Shared...), class... Trailing>
class RegionOperator<Describe, Trailing...> {
 public:
  // `shared` declares the arguments of Describe after the maps. `parameter` names the one that has a derivative.
  RegionOperator(const char* name, const char* shared, const char* parameter = "", const char* flag = "")
      : schema{name, shared, parameter, {Trailing::kSchema...}, flag, kPyramid} {}

  static Regions describe(Maps maps, Shared... shared, typename Trailing::Type... trailing) {
    Regions regions = Describe(maps, shared...);
    (Trailing::apply(regions, maps, trailing), ...);
    return regions;
  }

  void define(torch::Library& library) const {
    schema.define_forward(library, TORCH_FN(forward), "Tensor");
    define_derivatives(library);
  }

  // For an operator with a max mode, whose second result is the argmax.
  void define_with_argmax(torch::Library& library) const {
    schema.define_forward(library, TORCH_FN(forward_with_argmax), "(Tensor, Tensor)");
    schema.define_values(library, TORCH_FN(forward));
    define_derivatives(library);
  }

  void define_derivatives(torch::Library& library) const {
    schema.define_backward(library, TORCH_FN(backward));
    if (schema.parameter == "boxes") {
      schema.define_box_derivatives(library, TORCH_FN((derivative<box_gradient, false>)),
                                    TORCH_FN((derivative<box_tangent, false>)));
    } else if (schema.parameter == "offsets") {
      schema.define_box_derivatives(library, TORCH_FN((derivative<box_gradient, true>)),
                                    TORCH_FN((derivative<box_tangent, true>)));
    }
  }

  RegionSchema schema;

 private:
  static constexpr bool kPyramid = std::is_same_v<Maps, at::TensorList>;

  static at::Tensor forward(Maps maps, Shared... shared, std::optional<at::MemoryFormat> memory_format,
                            typename Trailing::Type... trailing) {
    return pool(describe(maps, shared..., trailing...), maps, memory_format);
  }

  static std::tuple<at::Tensor, at::Tensor> forward_with_argmax(Maps maps, Shared... shared,
                                                                std::optional<at::MemoryFormat> memory_format,
                                                                typename Trailing::Type... trailing) {
    return pool_with_argmax(describe(maps, shared..., trailing...), maps, memory_format);
  }

  static auto backward(const at::Tensor& grad, Shared... shared, c10::SymIntArrayRef shapes,
                       const c10::List<bool>& channels_last, typename Trailing::Type... trailing) {
    TORCH_CHECK_VALUE(kPyramid || channels_last.size() == 1, "channels_last must have one entry, but has ",
                      channels_last.size());
    std::vector<at::Tensor> gradients = allocate_map_gradients(grad, shapes, channels_last, kMapRank<Describe>);
    if constexpr (kPyramid) {
      pool_transposed(describe(gradients, shared..., trailing...), gradients, grad);
      return gradients;
    } else {
      pool_transposed(describe(gradients[0], shared..., trailing...), gradients, grad);
      return gradients[0];
    }
  }

  template <auto Derivative, bool OfOffsets>
  static at::Tensor derivative(const at::Tensor& factor, Shared... shared, Maps maps,
                               typename Trailing::Type... trailing) {
    const Regions regions = describe(maps, shared..., trailing...);
    TORCH_CHECK_TYPE(!OfOffsets || given(regions.offsets), "offsets must be a tensor, but is None");
    return Derivative(regions, maps, factor);
  }
};

}  // namespace roi_ops
