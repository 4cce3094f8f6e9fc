#include "regions/ops/common/regions.h"

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "core/dtype.h"
#include "regions/engines.h"
#include "regions/ops/common/engine_call.h"
#include "regions/ops/common/orientations.h"

namespace roi_ops {
namespace {

void check_argmax_given(const Regions& regions) {
  TORCH_CHECK_VALUE(regions.sampling.reduction != Reduction::Max, "indices must be given when mode is 'max'");
}

at::Tensor checked_parameters(const Regions& regions) {
  check_argmax_given(regions);
  if (given(regions.offsets)) {
    return regions.offsets.value_or(at::Tensor());
  }
  TORCH_CHECK_TYPE(regions.boxes.is_floating_point(), "boxes must have a float dtype to have a derivative, but has ",
                   dtype_name(regions.boxes.scalar_type()));
  return regions.boxes;
}

at::TensorOptions pooled_options(const at::Tensor& map) {
  return is_byte(map.scalar_type()) ? map.options().dtype(at::kFloat) : map.options();
}

Regions checked_regions(const char* name, BinKind kind, BoxForm form, at::TensorList maps, const at::Tensor& boxes,
                        const OptionalTensor& levels, c10::SymIntArrayRef output_size, at::ArrayRef<double> scales) {
  check_maps(maps);
  check_boxes(boxes, levels, maps[0], map_name(0, maps.size()), form);
  Regions regions = {name, {kind}, c10::SymDimVector(output_size), boxes, levels};
  regions.sampling.bins = checked_pair(known_sizes(output_size), "output_size", 1, kMaxBins);
  for (size_t index = 0; index < maps.size(); ++index) {
    const double scale = checked_scale(scales, index, maps.size(), "spatial_scales");
    regions.scales.push_back({scale, scale});
  }
  return regions;
}

}  // namespace

std::string map_name(size_t index, size_t count) {
  return count == 1 ? "input" : "features[" + std::to_string(index) + "]";
}

void check_maps(at::TensorList maps, int rank) {
  TORCH_CHECK_VALUE(!maps.empty() && maps.size() <= kMaxMaps, "features must hold 1 to ", kMaxMaps, " maps, but holds ",
                    maps.size());
  for (size_t index = 0; index < maps.size(); ++index) {
    const at::Tensor& map = maps[index];
    const std::string name = map_name(index, maps.size());
    check_rank(map, name, rank, rank == 4 ? "(N, C, H, W)" : "(N, C, D, H, W)");
    const at::ScalarType dtype = map.scalar_type();
    TORCH_CHECK_TYPE(is_feature_dtype(dtype) || is_byte(dtype), name,
                     " must have dtype float32, float64, float16, bfloat16, uint8 or bool, but has ",
                     dtype_name(dtype));
    for (const c10::SymInt& side : map.sym_sizes().slice(2)) {
      TORCH_CHECK_VALUE(holds(side.sym_gt(0)), name, " must have a positive ", rank == 4 ? "" : "depth, ",
                        "height and width, but has shape ", map.sym_sizes());
    }
    if (index > 0) {
      check_dtype(map, name, maps[0].scalar_type());
      check_same_device(map, name, maps[0], "features[0]");
      check_shape(map, name, {maps[0].sym_size(0), maps[0].sym_size(1), map.sym_size(2), map.sym_size(3)});
    }
  }
}

Regions regions_on(const char* name, BinKind kind, const at::Tensor& input, const at::Tensor& boxes,
                   c10::SymIntArrayRef output_size, double spatial_scale, std::optional<BoxForm> form) {
  return checked_regions(name, kind, form.value_or(box_form(kind)), input, boxes, {}, output_size, spatial_scale);
}

Regions regions_on_pyramid(const char* name, BinKind kind, at::TensorList maps, const at::Tensor& boxes,
                           const OptionalTensor& levels, c10::SymIntArrayRef output_size, at::ArrayRef<double> scales,
                           double canonical_size, int64_t canonical_level) {
  Regions regions = checked_regions(name, kind, box_form(kind), maps, boxes, levels, output_size, scales);
  regions.canonical_size = checked_positive(canonical_size, "canonical_size");
  regions.canonical_level = canonical_level;
  return regions;
}

double checked_scale(at::ArrayRef<double> scales, size_t index, size_t maps, const char* name) {
  TORCH_CHECK_VALUE(scales.size() == maps, name, " must have an entry for each of the ", maps,
                    " maps in features, but has ", scales.size());
  return checked_positive(scales[index], maps == 1 ? "spatial_scale" : "spatial_scales");
}

void split_into_planes(Regions& regions, PerAxis<int> groups, const at::Tensor& input, std::string_view reason) {
  const int64_t planes = int64_t{groups.y} * groups.x;
  TORCH_CHECK_VALUE(holds((input.sym_size(1) % planes).sym_eq(0)), reason, ", ", planes,
                    ", must divide the channels of input, but its shape is ", input.sym_sizes());
  regions.sampling.groups = groups;
}

PerAxis<int> checked_sampling_ratio(at::IntArrayRef sampling_ratio) {
  const PerAxis<int> ratio =
      checked_pair(sampling_ratio, "sampling_ratio", std::numeric_limits<int>::min(), kMaxSamplingRatio);
  return {std::max(ratio.y, 0), std::max(ratio.x, 0)};
}

void sample_as_roi_align(Sampling& sampling, bool aligned) {
  sampling.offset = aligned ? 0.5 : 0;
  sampling.min_extent = aligned ? -HUGE_VAL : 1;
}

void choose_reduction(Regions& regions, std::string_view mode, const OptionalTensor& indices,
                      const c10::SymInt& channels) {
  TORCH_CHECK_VALUE(mode == "avg" || mode == "max", "mode must be 'avg' or 'max', but is '", mode, "'");
  regions.sampling.reduction = mode == "avg"    ? Reduction::Average
                               : given(indices) ? Reduction::GivenArgmax
                                                : Reduction::Max;
  if (given(indices)) {
    TORCH_CHECK_VALUE(mode == "max", "indices must be None unless mode is 'max'");
    check_shape(*indices, "indices", pooled_shape(regions, channels));
    check_dtype(*indices, "indices", at::kInt);
    check_same_device(*indices, "indices", regions.boxes, "boxes");
    regions.argmax = indices;
  }
}

c10::SymDimVector pooled_shape(const Regions& regions, const c10::SymInt& channels) {
  const Sampling& sampling = regions.sampling;
  c10::SymDimVector shape = {regions.boxes.sym_size(0), channels / (int64_t{sampling.groups.y} * sampling.groups.x)};
  shape.append(regions.output_size);
  return shape;
}

at::MemoryFormat result_format(std::optional<at::MemoryFormat> memory_format, const at::Tensor& input) {
  const at::MemoryFormat format = memory_format.value_or(at::MemoryFormat::Preserve);
  // Printing a format that does not exist would recurse without end.
  TORCH_CHECK_VALUE(format >= at::MemoryFormat::Contiguous && format < at::MemoryFormat::NumOptions,
                    "memory_format must be one of torch's, but has the number ", static_cast<int>(format));
  TORCH_CHECK_VALUE(format == at::MemoryFormat::Preserve || format == at::MemoryFormat::Contiguous ||
                        format == channels_last_format(input.dim()),
                    "memory_format must be preserve_format, contiguous_format or channels_last",
                    input.dim() == 5 ? "_3d" : "", ", but is ", format);
  return format == at::MemoryFormat::Preserve ? layout_of(input) : format;
}

void append_map_arguments(std::vector<c10::IValue>& arguments, at::TensorList maps) {
  std::vector<c10::SymInt> shapes;
  c10::List<bool> channels_last;
  for (const at::Tensor& map : maps) {
    shapes.insert(shapes.end(), map.sym_sizes().begin(), map.sym_sizes().end());
    channels_last.push_back(layout_of(map) != at::MemoryFormat::Contiguous);
  }
  arguments.emplace_back(c10::SymIntArrayRef(shapes));
  arguments.emplace_back(std::move(channels_last));
}

std::vector<at::Tensor> allocate_map_gradients(const at::Tensor& gradient, c10::SymIntArrayRef shapes,
                                               const c10::List<bool>& channels_last, int rank) {
  check_rank(gradient, "grad", rank, "(K, C, output size...)");
  check_floating(gradient, "grad");
  TORCH_CHECK_VALUE(shapes.size() == rank * channels_last.size(), "shapes must hold ", rank,
                    " sizes for each entry of channels_last, but is ", shapes);
  std::vector<at::Tensor> maps;
  maps.reserve(channels_last.size());
  for (size_t index = 0; index < channels_last.size(); ++index) {
    check_sizes(shapes.slice(rank * index, rank), "shapes");
    maps.push_back(allocate_result(shapes.slice(rank * index, rank), gradient.options(),
                                   channels_last[index] ? channels_last_format(rank) : at::MemoryFormat::Contiguous));
  }
  check_maps(maps, rank);
  return maps;
}

at::Tensor pool(const Regions& regions, at::TensorList maps, std::optional<at::MemoryFormat> format) {
  at::Tensor pooled = allocate_result(pooled_shape(regions, maps[0].sym_size(1)), pooled_options(maps[0]),
                                      result_format(format, maps[0]));
  if (!pooled.is_meta()) {
    const EngineCall call(regions, maps, Access::Read, pooled, Access::Write);
    if (pooled.numel() > 0) {
      regions.turns() ? oriented::pool_forward(regions, maps, pooled)
                      : engines::run(engines::pool_forward, {regions.name, maps[0]}, call.pooling);
    }
  }
  return pooled;
}

std::tuple<at::Tensor, at::Tensor> pool_with_argmax(Regions regions, at::TensorList maps,
                                                    std::optional<at::MemoryFormat> format) {
  const at::TensorOptions options = maps[0].options().dtype(at::kInt);
  if (regions.sampling.reduction != Reduction::Max) {
    return {pool(regions, maps, format), allocate_result({0}, options)};
  }
  at::Tensor argmax =
      allocate_result(pooled_shape(regions, maps[0].sym_size(1)), options, result_format(format, maps[0]));
  regions.argmax = argmax;
  return {pool(regions, maps, format), std::move(argmax)};
}

void pool_transposed(const Regions& regions, at::TensorList map_gradients, const at::Tensor& gradient) {
  check_argmax_given(regions);
  check_shape(gradient, "grad", pooled_shape(regions, map_gradients[0].sym_size(1)));
  if (gradient.is_meta()) {
    return;
  }
  const EngineCall call(regions, map_gradients, Access::Write, gradient, Access::Read);
  if (regions.turns() && gradient.numel() > 0 && map_gradients[0].numel() > 0) {
    oriented::pool_backward(regions, map_gradients, gradient);
  } else if (map_gradients[0].numel() > 0) {
    engines::run(engines::pool_backward, {regions.name, gradient}, call.pooling);
  }
}

at::Tensor box_gradient(const Regions& regions, at::TensorList maps, const at::Tensor& gradient) {
  const at::Tensor parameters = checked_parameters(regions);
  check_shape(gradient, "grad", pooled_shape(regions, maps[0].sym_size(1)));
  check_dtype(gradient, "grad", c10::typeMetaToScalarType(pooled_options(maps[0]).dtype()));
  check_same_device(gradient, "grad", maps[0], map_name(0, maps.size()));
  if (gradient.is_meta()) {
    return allocate_result(parameters.sym_sizes(), parameters.options());
  }
  at::Tensor sums = allocate_result(parameters.sym_sizes(), gradient.options().dtype(compute_dtype(gradient)));
  const EngineCall call(regions, maps, Access::Read, gradient, Access::Read);
  if (gradient.numel() == 0) {
    sums.zero_();
  } else if (regions.turns()) {
    oriented::box_gradient(regions, maps, gradient, sums);
  } else {
    engines::run(engines::box_gradient, {regions.name, maps[0]}, call.pooling, sums.mutable_data_ptr());
  }
  return sums.to(parameters.scalar_type());
}

at::Tensor box_tangent(const Regions& regions, at::TensorList maps, const at::Tensor& tangent) {
  const at::Tensor parameters = checked_parameters(regions);
  check_shape(tangent, "tangent", parameters.sym_sizes());
  check_floating(tangent, "tangent");
  check_same_device(tangent, "tangent", maps[0], map_name(0, maps.size()));
  at::Tensor result =
      allocate_result(pooled_shape(regions, maps[0].sym_size(1)), pooled_options(maps[0]), layout_of(maps[0]));
  if (!result.is_meta()) {
    const EngineCall call(regions, maps, Access::Read, result, Access::Write);
    if (result.numel() > 0) {
      const at::Tensor dense = tangent.to(compute_dtype(result)).contiguous();
      regions.turns()
          ? oriented::box_tangent(regions, maps, dense, result)
          : engines::run(engines::box_tangent, {regions.name, maps[0]}, call.pooling, dense.const_data_ptr());
    }
  }
  return result;
}

}  // namespace roi_ops
