// Deformable position-sensitive RoI pooling, on the engines of RoIAlign.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

void check_offsets(const at::Tensor& offsets, const at::Tensor& boxes, const c10::SymInt& channels) {
  check_rank(offsets, "offsets", 4, "(K, 2 * classes, parts high, parts wide)");
  check_floating(offsets, "offsets");
  check_same_device(offsets, "offsets", boxes, "input");
  const c10::SymIntArrayRef shape = offsets.sym_sizes();
  check_shape(offsets, "offsets", {boxes.sym_size(0), shape[1], shape[2], shape[3]}, ", a row for each of boxes");
  TORCH_CHECK_VALUE(holds(shape[1].sym_gt(0)) && holds((shape[1] % 2).sym_eq(0)),
                    "offsets must have an x and a y plane for each class, but has shape ", shape);
  TORCH_CHECK_VALUE(holds((channels % (shape[1] / 2)).sym_eq(0)), "the classes of offsets must divide the ", channels,
                    " pooled channels, but there are ", shape[1] / 2);
  for (const c10::SymInt& parts : shape.slice(2)) {
    TORCH_CHECK_VALUE(holds(parts.sym_gt(0)) && holds(parts.sym_le(kMaxBins)), "offsets must have 1 to ", kMaxBins,
                      " parts along each axis, but has shape ", shape);
  }
}

Regions describe_deform_ps_roi_pool(const at::Tensor& input, const at::Tensor& boxes, const OptionalTensor& offsets,
                                    c10::SymIntArrayRef output_size, double spatial_scale,
                                    at::IntArrayRef sampling_ratio, int64_t group_size, double offset_scale) {
  Regions regions = regions_on("deform_ps_roi_pool", BinKind::Upright, input, boxes, output_size, spatial_scale);
  regions.offset_scale = checked_finite(offset_scale, "offset_scale");
  Sampling& sampling = regions.sampling;
  sampling.convention = Convention::DeformPs;
  sampling.offset = 0.5;
  sampling.min_extent = 0.1;
  sampling.ratio = checked_pair(sampling_ratio, "sampling_ratio", 1, kMaxSamplingRatio);
  TORCH_CHECK_VALUE(group_size >= 1 && group_size <= kMaxBins, "group_size must be from 1 to ", kMaxBins, ", but is ",
                    group_size);
  split_into_planes(regions, {static_cast<int>(group_size), static_cast<int>(group_size)}, input,
                    "the square of group_size");
  if (given(offsets)) {
    check_offsets(*offsets, boxes, input.sym_size(1) / (group_size * group_size));
    regions.offsets = offsets;
  }
  return regions;
}

// The engines count, so that they keep the very samples that they pool. 16 bits could not hold a count.
at::Tensor count_samples(Regions regions, const at::Tensor& input, const at::Tensor& pooled, at::MemoryFormat format) {
  const at::TensorOptions wide = input.options().dtype(compute_dtype(input));
  at::Tensor counts = allocate_result(pooled.sym_sizes(), wide, format);
  if (counts.is_meta() || counts.numel() == 0) {
    return counts;
  }
  regions.sampling.groups = {1, 1};
  regions.sampling.counts = true;
  const int64_t classes = given(regions.offsets) ? regions.offsets->size(1) / 2 : 1;
  const at::Tensor sums =
      pool(regions, input.new_ones({}, wide).expand({input.size(0), classes, input.size(2), input.size(3)}),
           at::MemoryFormat::Contiguous);
  counts.unflatten(1, {classes, -1}).copy_(sums.round_().nan_to_num_(0).unsqueeze(2));
  return counts;
}

using DeformPsRoiPool = RegionOperator<describe_deform_ps_roi_pool, ScaleX>;

std::tuple<at::Tensor, at::Tensor> deform_ps_roi_pool(const at::Tensor& input, const at::Tensor& boxes,
                                                      const OptionalTensor& offsets, c10::SymIntArrayRef output_size,
                                                      double spatial_scale, at::IntArrayRef sampling_ratio,
                                                      int64_t group_size, double offset_scale,
                                                      std::optional<at::MemoryFormat> memory_format, bool return_counts,
                                                      ScaleX::Type scale_x) {
  const Regions regions = DeformPsRoiPool::describe(input, boxes, offsets, output_size, spatial_scale, sampling_ratio,
                                                    group_size, offset_scale, scale_x);
  const at::MemoryFormat format = result_format(memory_format, input);
  at::Tensor pooled = pool(regions, input, format);
  at::Tensor counts =
      return_counts ? count_samples(regions, input, pooled, format) : allocate_result({0}, pooled.options());
  return {std::move(pooled), std::move(counts)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  const DeformPsRoiPool definition("deform_ps_roi_pool",
                                   "Tensor boxes, Tensor? offsets, SymInt[2] output_size, float spatial_scale, int[2] "
                                   "sampling_ratio, int group_size, float offset_scale",
                                   "offsets", "return_counts");
  definition.schema.define_forward(library, TORCH_FN(deform_ps_roi_pool), "(Tensor, Tensor)");
  definition.define_derivatives(library);
}

}  // namespace roi_ops
