// RoIAlign in a volume.
#include "regions/ops/common/region_operator.h"

namespace roi_ops {
namespace {

Regions describe_roi_align_3d(const at::Tensor& input, const at::Tensor& boxes, c10::SymIntArrayRef output_size,
                              at::ArrayRef<double> spatial_scale, at::IntArrayRef sampling_ratio, bool aligned) {
  check_maps(input, /*rank=*/5);
  check_boxes(boxes, std::nullopt, input, "input", BoxForm::Box3d);
  for (const auto& [name, count] :
       {std::pair{"output_size", output_size.size()}, std::pair{"spatial_scale", spatial_scale.size()},
        std::pair{"sampling_ratio", sampling_ratio.size()}}) {
    TORCH_CHECK_VALUE(count == 3, name, " must be (depth, height, width), but has ", count, " entries");
  }
  const at::DimVector bins = known_sizes(output_size);
  const auto checked_axis = [&](size_t axis) {
    TORCH_CHECK_VALUE(bins[axis] >= 1 && bins[axis] <= kMaxBins, "output_size must be from 1 to ", kMaxBins,
                      ", but is ", output_size);
    TORCH_CHECK_VALUE(sampling_ratio[axis] <= kMaxSamplingRatio, "sampling_ratio must be at most ", kMaxSamplingRatio,
                      ", but is ", sampling_ratio);
    return VolumeAxis{static_cast<int>(bins[axis]), static_cast<int>(std::max<int64_t>(sampling_ratio[axis], 0)), 0,
                      checked_positive(spatial_scale[axis], "spatial_scale")};
  };
  const Volume volume = {checked_axis(0), checked_axis(1), checked_axis(2)};
  const int64_t stacked_bins = bins[0] * bins[1];
  TORCH_CHECK_VALUE(stacked_bins <= kMaxStackedBins && stacked_bins * bins[2] <= int64_t{kMaxBins} * kMaxBins,
                    "output_size must have a depth times height of at most ", kMaxStackedBins, " and at most ",
                    kMaxBins * kMaxBins, " bins in all, but is ", output_size);
  Regions regions = {"roi_align_3d"};
  regions.output_size.assign(output_size.begin(), output_size.end());
  regions.boxes = boxes;
  regions.scales = {{volume.y.scale, volume.x.scale}};
  regions.sampling.kind = BinKind::Volume;
  regions.sampling.volume = volume;
  regions.sampling.bins = {volume.z.bins * volume.y.bins, volume.x.bins};
  regions.sampling.ratio = {volume.y.ratio, volume.x.ratio};
  sample_as_roi_align(regions.sampling, aligned);
  return regions;
}

}  // namespace

template <>
constexpr int kMapRank<describe_roi_align_3d> = 5;

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  RegionOperator<describe_roi_align_3d>(
      "roi_align_3d", "Tensor boxes, SymInt[3] output_size, float[] spatial_scale, int[3] sampling_ratio, bool aligned",
      "boxes")
      .define(library);
}

}  // namespace roi_ops
