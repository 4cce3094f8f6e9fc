#include "regions/ops/common/engine_call.h"

#include "binding/checks.h"
#include "binding/engines.h"
#include "regions/engines.h"
#include "regions/geometry/levels.h"
#include "regions/geometry/samples.h"

namespace roi_ops {
namespace {

Strided strided(const at::Tensor& tensor, Access access) {
  // Asking for a mutable pointer would make a lazily cloned input copy itself.
  void* data = access == Access::Write ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
  const at::IntArrayRef strides = tensor.strides();
  return {data, strides[0], strides[1], strides[2], strides[3]};
}

// A volume with its slices one below the other. That is a view of anything dense, and so of every result.
at::Tensor as_map(const at::Tensor& tensor) {
  return tensor.dim() == 5 ? tensor.flatten(2, 3) : tensor;
}

void check_limits(const Sampling& sampling, const at::Tensor& map, const std::string& name) {
  const int64_t rows = map.dim() == 5 ? map.size(2) * map.size(3) : map.size(2);
  TORCH_CHECK_VALUE(std::max(map.size(0), map.size(1)) <= kMaxCount && std::max(rows, map.size(-1)) <= kMaxMapSide,
                    name, " must have at most ", kMaxCount, " images and channels, and a ",
                    map.dim() == 5 ? "depth times height and a" : "height and", " width of at most ", kMaxMapSide,
                    ", but has shape ", map.sizes());
  if (sampling.reduction == Reduction::Average) {
    return;
  }
  // An argmax is an int32 index: among the pixels of the map, or among the samples of a bin.
  if (has_whole_pixels(sampling.kind)) {
    TORCH_CHECK_VALUE(rows * map.size(3) <= std::numeric_limits<int>::max(), name,
                      " must have fewer than 2^31 pixels for max mode, but has shape ", map.sizes());
    return;
  }
  const auto most_samples = [](int ratio, int64_t side) {
    return ratio > 0 ? ratio : std::max<int64_t>(side + 8, kMaxExactSamples);
  };
  const int64_t samples = most_samples(sampling.ratio.y, map.size(2)) * most_samples(sampling.ratio.x, map.size(3));
  TORCH_CHECK_VALUE(samples <= std::numeric_limits<int>::max(),
                    "sampling_ratio must be positive for max mode on a map as large as ", map.sizes());
}

}  // namespace

EngineCall::EngineCall(const Regions& regions, at::TensorList maps, Access map_access, const at::Tensor& pooled,
                       Access pooled_access)
    : guard_(pooled.device()), boxes_(regions.boxes, regions.levels), pooled_(as_map(pooled)) {
  double levels[kMaxMaps];
  std::transform(regions.scales.begin(), regions.scales.end(), levels, level_of);
  for (size_t index = 0; index < maps.size(); ++index) {
    check_limits(regions.sampling, maps[index], map_name(index, maps.size()));
    const at::Tensor& map = maps[index].dim() == 5 ? tall_map_ = as_map(maps[index]) : maps[index];
    pooling.maps[index] = {strided(map, map_access),
                           {static_cast<int>(map.size(2)), static_cast<int>(map.size(3))},
                           regions.scales[index],
                           smallest_side(levels, maps.size(), index, regions.canonical_size,
                                         static_cast<double>(regions.canonical_level))};
  }
  pooling.map_count = static_cast<int>(maps.size());
  pooling.images = static_cast<int>(maps[0].size(0));
  pooling.channels = static_cast<int>(pooled.size(1));
  pooling.sampling = regions.sampling;
  if (maps[0].dim() == 5) {
    Volume& volume = pooling.sampling.volume;
    volume.z.size = static_cast<int>(maps[0].size(2));
    volume.y.size = static_cast<int>(maps[0].size(3));
    volume.x.size = static_cast<int>(maps[0].size(4));
  }
  if (given(regions.argmax)) {
    pooling.argmax = strided(regions.argmax.value_or(at::Tensor()),
                             regions.sampling.reduction == Reduction::Max ? Access::Write : Access::Read);
  }
  pooling.boxes = boxes_.table();
  pooling.pooled = strided(pooled_, pooled_access);
  pooling.wide_pooled = maps[0].element_size() == 2 && pooled.element_size() == 4;
  if (given(regions.offsets) && regions.offsets->numel() > 0 && pooling.channels > 0) {
    offsets_ = regions.offsets->to(compute_dtype(pooled)).contiguous();
    pooling.sampling.kind = BinKind::Deformable;
    pooling.deformation = {offsets_.const_data_ptr(),
                           static_cast<int>(offsets_.size(1) / 2),
                           {static_cast<int>(offsets_.size(2)), static_cast<int>(offsets_.size(3))},
                           regions.offset_scale};
  }
  boxes_.check_rows(pooling.images, pooling.map_count, regions.has_curves ? "curves" : "boxes");
  if (regions.has_curves && pooled.numel() > 0) {
    place_curves(regions.name);
  }
}

void EngineCall::place_curves(const char* name) {
  const int count = pooling.boxes.count;
  const int columns = box_columns(BoxForm::Upright);
  Sampling& sampling = pooling.sampling;
  placed_ = pooled_.new_empty({count, columns}, at::kDouble);
  offsets_ = pooled_.new_empty({count, 2, sampling.bins.y, sampling.bins.x}, compute_dtype(pooled_));
  engines::run(engines::place_curves, {name, pooled_},
               {{pooling.boxes, pooling.maps[0].scale, sampling.offset},
                sampling,
                placed_.mutable_data_ptr<double>(),
                offsets_.mutable_data_ptr()});
  pooling.deformation = {offsets_.const_data_ptr(), 1, sampling.bins, 1, /*in_pixels=*/true};
  pooling.boxes = {placed_.const_data_ptr(), columns, 1, nullptr, count, /*is_double=*/true};
  pooling.maps[0].scale = {1, 1};
  sampling.kind = BinKind::Deformable;
  sampling.offset = 0;
}

}  // namespace roi_ops
