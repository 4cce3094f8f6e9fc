// Decoding keypoints from their heatmaps.
#include <c10/core/DeviceGuard.h>

#include "binding/backends.h"
#include "binding/box_rows.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "keypoints/plan.h"
#include "regions/ops/common/boxes.h"

namespace roi_ops {
namespace {

std::tuple<at::Tensor, at::Tensor> decode_keypoints(const at::Tensor& heatmaps, const at::Tensor& boxes) {
  check_dense(heatmaps, "heatmaps");
  check_rank(heatmaps, "heatmaps", 4, "(K, N, height, width)");
  check_floating(heatmaps, "heatmaps");
  const at::DimVector sizes = known_sizes(heatmaps.sym_sizes());
  const PerAxis<int> size =
      checked_pair(at::IntArrayRef(sizes).slice(2), "the height and width of heatmaps", 1, kMaxHeatmapSide);
  TORCH_CHECK_VALUE(sizes[1] <= kMaxCount, "heatmaps must have at most ", kMaxCount, " keypoints, but has shape ",
                    heatmaps.sym_sizes());
  check_shape(boxes, "boxes", {heatmaps.sym_size(0), 4}, ", a row (x1, y1, x2, y2) for each of heatmaps");
  check_box_dtype(boxes, "boxes");
  check_box_count(boxes, "boxes");
  check_same_device(boxes, "boxes", heatmaps, "heatmaps");

  const at::TensorOptions options = heatmaps.options().dtype(compute_dtype(heatmaps));
  at::Tensor keypoints = allocate_result({heatmaps.sym_size(0), heatmaps.sym_size(1), 3}, options);
  at::Tensor scores = allocate_result(heatmaps.sym_sizes().slice(0, 2), options);
  if (!scores.is_meta() && scores.numel() > 0) {
    const c10::DeviceGuard guard(heatmaps.device());
    const HeldBoxes held(boxes, std::nullopt);
    const at::IntArrayRef strides = heatmaps.strides();
    engines::run(engines::decode_keypoints, {"decode_keypoints", heatmaps},
                 {held.table(),
                  {const_cast<void*>(heatmaps.const_data_ptr()), strides[0], strides[1], strides[2], strides[3]},
                  static_cast<int>(sizes[1]),
                  size,
                  keypoints.mutable_data_ptr(),
                  scores.mutable_data_ptr()});
  }
  return {std::move(keypoints), std::move(scores)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(roi_ops, library) {
  define_operator(library, "decode_keypoints(Tensor heatmaps, Tensor boxes) -> (Tensor, Tensor)",
                  TORCH_FN(decode_keypoints), torch::CppFunction::makeFallthrough());
}

}  // namespace roi_ops
