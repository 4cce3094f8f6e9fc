// The operators of roi_ops for C++, with autograd. Arguments and defaults are those of the Python functions.
// `python -m roi_ops --cflags --libs` prints the flags to build with.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

extern "C" C10_IMPORT void roi_ops_keep_linked();

namespace roi_ops {

// One value for both axes, as in `7`, or one for each, as in `{7, 14}`.
struct HeightWidth {
  HeightWidth(int64_t both) : height(both), width(both) {}
  HeightWidth(int64_t along_height, int64_t along_width) : height(along_height), width(along_width) {}

  int64_t height;
  int64_t width;
};

struct RoIAlignOptions {
  std::string mode = "avg";
  std::string convention = "torchvision";
  std::optional<double> offset = std::nullopt;
  at::MemoryFormat memory_format = at::MemoryFormat::Preserve;
  std::optional<double> spatial_scale_x = std::nullopt;  // if given, spatial_scale is that of y
};

struct MultiScaleRoIAlignOptions {
  std::string mode = "avg";
  std::string convention = "torchvision";
  double canonical_size = 224;
  int64_t canonical_level = 4;
  std::optional<at::Tensor> levels = std::nullopt;
  at::MemoryFormat memory_format = at::MemoryFormat::Preserve;
  std::optional<std::vector<double>> spatial_scales_x = std::nullopt;  // if given, spatial_scales are those of y
};

struct RoIAlignRotatedOptions {
  bool degrees = false;
  bool clockwise = false;
  at::MemoryFormat memory_format = at::MemoryFormat::Preserve;
  int64_t orientations = 1;
};

struct MultiScaleRoIAlignRotatedOptions {
  bool degrees = false;
  bool clockwise = false;
  double canonical_size = 224;
  int64_t canonical_level = 4;
  std::optional<at::Tensor> levels = std::nullopt;
  at::MemoryFormat memory_format = at::MemoryFormat::Preserve;
  int64_t orientations = 1;
};

struct BezierAlignOptions {
  at::MemoryFormat memory_format = at::MemoryFormat::Preserve;
  std::optional<double> spatial_scale_x = std::nullopt;  // if given, spatial_scale is that of y
};

// In the next four, five columns are a rotated box only if `rotated` is true, or `degrees` or `clockwise` is given.
struct NMSOptions {
  std::optional<at::Tensor> groups = std::nullopt;
  std::optional<double> score_threshold = std::nullopt;
  std::optional<int64_t> max_kept = std::nullopt;
  std::optional<bool> degrees = std::nullopt;
  std::optional<bool> clockwise = std::nullopt;
  bool rotated = false;
};

struct PaddedNMSOptions {
  std::optional<at::Tensor> groups = std::nullopt;
  std::optional<double> score_threshold = std::nullopt;
  std::optional<bool> degrees = std::nullopt;
  std::optional<bool> clockwise = std::nullopt;
  bool rotated = false;
};

struct SoftNMSOptions {
  std::string method = "linear";
  double sigma = 0.5;
  double min_score = 1e-3;
  std::optional<at::Tensor> groups = std::nullopt;
  std::optional<int64_t> max_kept = std::nullopt;
  std::optional<bool> degrees = std::nullopt;
  std::optional<bool> clockwise = std::nullopt;
  bool rotated = false;
};

struct BoxIoUOptions {
  std::string mode = "iou";
  bool aligned = false;
  std::optional<bool> degrees = std::nullopt;
  std::optional<bool> clockwise = std::nullopt;
  bool rotated = false;
};

struct PasteMasksOptions {
  std::string convention = "detectron2";
  std::optional<double> threshold = std::nullopt;
};

// Calls the operator `roi_ops::<name>` and returns its results. Throws unless the arguments fit its schema.
inline std::vector<c10::IValue> call(const std::string& name, std::vector<c10::IValue> arguments) {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(("roi_ops::" + name).c_str(), "");
  op.schema().checkAndNormalizeInputs(arguments);
  op.callBoxed(arguments);
  return arguments;
}

namespace detail {

// Operators are found by name, so without this call --as-needed would drop the library that registers them.
inline const bool kLinked = (roi_ops_keep_linked(), true);

inline std::vector<int64_t> list(HeightWidth value) {
  return {value.height, value.width};
}

// A fifth column is often a score, so it is an angle only where the call says so.
template <class Options>
void check_columns(const at::Tensor& boxes, const char* name, const Options& options) {
  const int64_t columns = boxes.defined() && boxes.dim() > 1 ? boxes.size(-1) : 0;
  TORCH_CHECK_VALUE(columns != 5 || options.rotated || options.degrees.has_value() || options.clockwise.has_value(),
                    name,
                    " has 5 columns, which could be (x1, y1, x2, y2, score) or (centre x, centre y, width, height, "
                    "angle). Pass four columns for the first, or set rotated for the second");
  TORCH_CHECK_VALUE(columns != 4 || !options.rotated, name, " must have 5 columns, since rotated is true");
}

inline at::Tensor align(at::TensorList features, const at::Tensor& boxes, HeightWidth output_size,
                        at::ArrayRef<double> spatial_scales, HeightWidth sampling_ratio, bool aligned,
                        std::optional<double> offset, const MultiScaleRoIAlignOptions& options) {
  return call("roi_align_values",
              {features, boxes, options.levels, /*indices=*/c10::IValue(), spatial_scales, list(output_size),
               list(sampling_ratio), aligned, offset.value_or(aligned ? 0.5 : 0.0), options.mode, options.convention,
               options.canonical_size, options.canonical_level, options.memory_format, options.spatial_scales_x})
      .front()
      .toTensor();
}

}  // namespace detail

// Pools `boxes`, (K, 5) rows of (image, x1, y1, x2, y2), from `input`, (N, C, H, W), into (K, C, height, width).
inline at::Tensor roi_align(const at::Tensor& input, const at::Tensor& boxes, HeightWidth output_size,
                            double spatial_scale = 1.0, HeightWidth sampling_ratio = -1, bool aligned = false,
                            const RoIAlignOptions& options = {}) {
  MultiScaleRoIAlignOptions one_level;
  one_level.mode = options.mode;
  one_level.convention = options.convention;
  one_level.memory_format = options.memory_format;
  if (options.spatial_scale_x) {
    one_level.spatial_scales_x = std::vector{*options.spatial_scale_x};
  }
  return detail::align({input}, boxes, output_size, {spatial_scale}, sampling_ratio, aligned, options.offset,
                       one_level);
}

// Pools each box from the map of `features` that suits its size.
inline at::Tensor multiscale_roi_align(at::TensorList features, const at::Tensor& boxes, HeightWidth output_size,
                                       at::ArrayRef<double> spatial_scales, HeightWidth sampling_ratio = -1,
                                       bool aligned = false, const MultiScaleRoIAlignOptions& options = {}) {
  return detail::align(features, boxes, output_size, spatial_scales, sampling_ratio, aligned, std::nullopt, options);
}

// Pools `boxes`, (K, 6) rows of (image, centre x, centre y, width, height, angle).
inline at::Tensor roi_align_rotated(const at::Tensor& input, const at::Tensor& boxes, HeightWidth output_size,
                                    double spatial_scale = 1.0, HeightWidth sampling_ratio = -1, bool aligned = true,
                                    const RoIAlignRotatedOptions& options = {}) {
  return call("roi_align_rotated",
              {input, boxes, detail::list(output_size), spatial_scale, detail::list(sampling_ratio), aligned,
               options.degrees, options.clockwise, options.memory_format, options.orientations})
      .front()
      .toTensor();
}

// Pools each rotated box from the map of `features` that suits its size.
inline at::Tensor multiscale_roi_align_rotated(at::TensorList features, const at::Tensor& boxes,
                                               HeightWidth output_size, at::ArrayRef<double> spatial_scales,
                                               HeightWidth sampling_ratio = -1, bool aligned = true,
                                               const MultiScaleRoIAlignRotatedOptions& options = {}) {
  return call("multiscale_roi_align_rotated",
              {features, boxes, options.levels, spatial_scales, detail::list(output_size), detail::list(sampling_ratio),
               aligned, options.degrees, options.clockwise, options.canonical_size, options.canonical_level,
               options.memory_format, options.orientations})
      .front()
      .toTensor();
}

// Straightens the regions between `curves`, (K, 17) rows of the image and eight (x, y) control points.
inline at::Tensor bezier_align(const at::Tensor& input, const at::Tensor& curves, HeightWidth output_size,
                               double spatial_scale = 1.0, HeightWidth sampling_ratio = -1, bool aligned = true,
                               const BezierAlignOptions& options = {}) {
  return call("bezier_align", {input, curves, detail::list(output_size), spatial_scale, detail::list(sampling_ratio),
                               aligned, options.memory_format, options.spatial_scale_x})
      .front()
      .toTensor();
}

// The indices of the `boxes`, (K, 4) upright or (K, 5) rotated, that greedy suppression keeps, by falling score.
inline at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                      const NMSOptions& options = {}) {
  detail::check_columns(boxes, "boxes", options);
  return call("nms", {boxes, scores, iou_threshold, options.groups, options.score_threshold, options.max_kept,
                      options.degrees.value_or(false), options.clockwise.value_or(false)})
      .front()
      .toTensor();
}

// The same for a batch, with no wait for the device: indices (B, max_kept), padded with -1, and counts (B,).
inline std::tuple<at::Tensor, at::Tensor> padded_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                                     double iou_threshold, int64_t max_kept,
                                                     const PaddedNMSOptions& options = {}) {
  detail::check_columns(boxes, "boxes", options);
  const std::vector<c10::IValue> results =
      call("padded_nms", {boxes, scores, iou_threshold, max_kept, options.groups, options.score_threshold,
                          options.degrees.value_or(false), options.clockwise.value_or(false)});
  return {results[0].toTensor(), results[1].toTensor()};
}

// The indices of the `boxes` that soft suppression keeps, and their new scores, which fall.
inline std::tuple<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                                   double iou_threshold = 0.3, const SoftNMSOptions& options = {}) {
  detail::check_columns(boxes, "boxes", options);
  const std::vector<c10::IValue> results =
      call("soft_nms", {boxes, scores, iou_threshold, options.groups, options.method, options.sigma, options.min_score,
                        options.max_kept, options.degrees.value_or(false), options.clockwise.value_or(false)});
  return {results[0].toTensor(), results[1].toTensor()};
}

// The overlap of each of M boxes with each of N, as (M, N).
inline at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, const BoxIoUOptions& options = {}) {
  detail::check_columns(boxes1, "boxes1", options);
  return call("box_iou", {boxes1, boxes2, options.mode, options.aligned, options.degrees.value_or(false),
                          options.clockwise.value_or(false)})
      .front()
      .toTensor();
}

// Resizes `masks`, (K, h, w) or (K, C, h, w), to `boxes`, (K, 4), each in an image of its own.
inline at::Tensor paste_masks(const at::Tensor& masks, const at::Tensor& boxes, HeightWidth image_size,
                              const PasteMasksOptions& options = {}) {
  return call("paste_masks", {masks, boxes, detail::list(image_size), options.convention, options.threshold})
      .front()
      .toTensor();
}

// The keypoints, (K, N, 3), and their scores, (K, N), from `heatmaps`, (K, N, h, w), of `boxes`, (K, 4).
inline std::tuple<at::Tensor, at::Tensor> decode_keypoints(const at::Tensor& heatmaps, const at::Tensor& boxes) {
  const auto results = call("decode_keypoints", {heatmaps, boxes});
  return {results[0].toTensor(), results[1].toTensor()};
}

}  // namespace roi_ops
