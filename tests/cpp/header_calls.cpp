// Calls everything in the public header, and prints a line for each call: its name, then its result as JSON.
#include <ATen/ATen.h>
#include <roi_ops/roi_ops.h>

#include <iomanip>
#include <iostream>

namespace {

void print(const char* name, const at::Tensor& result) {
  std::cout << name << R"( {"shape": )" << result.sizes() << R"(, "strides": )" << result.strides()
            << R"(, "values": [)" << std::setprecision(17);
  const at::Tensor values = result.flatten();
  for (int64_t index = 0; index < values.numel(); ++index) {
    std::cout << (index > 0 ? ", " : "") << values[index].item<double>();
  }
  std::cout << "]}\n";
}

template <class Call>
void print_refusal(const char* label, const Call& call) {
  try {
    call();
  } catch (const c10::Error& error) {
    const std::string message = error.what_without_backtrace();
    std::cout << label << ' ' << std::quoted(message.substr(0, message.find('\n'))) << '\n';
  }
}

at::Tensor map(int64_t side) {
  const at::Tensor values = at::arange(2 * side * side, at::kDouble).square().remainder(31);
  return values.view({1, 2, side, side}).contiguous(at::MemoryFormat::ChannelsLast).requires_grad_();
}

void print_other_regions(const std::vector<at::Tensor>& maps, const at::Tensor& rows) {
  const std::vector<double> scales = {0.125, 0.0625};
  const at::MemoryFormat contiguous = at::MemoryFormat::Contiguous;
  print("pair_of_bytes", roi_ops::roi_align(maps[0].to(at::kByte), rows, 2, 0.125, 2, true, {.spatial_scale_x = 0.1}));
  print("pairs", roi_ops::multiscale_roi_align(maps, rows, 2, scales, 2, true, {.spatial_scales_x = {{0.1, 0.05}}}));

  const at::Tensor rotated = at::cat({rows, at::tensor({0.4, -2., 50.}).view({3, 1})}, 1);
  print("rotated_defaults", roi_ops::roi_align_rotated(maps[0], rotated, 2));
  print("rotated_options",
        roi_ops::roi_align_rotated(maps[0], rotated, {2, 3}, 0.125, {3, 1}, false,
                                   {.degrees = true, .memory_format = contiguous, .orientations = 2}));
  print("rotated_pyramid_defaults", roi_ops::multiscale_roi_align_rotated(maps, rotated, 2, scales));
  print("rotated_pyramid_options", roi_ops::multiscale_roi_align_rotated(maps, rotated, {2, 3}, scales, {3, 1}, false,
                                                                         {.clockwise = true,
                                                                          .canonical_size = 100,
                                                                          .canonical_level = 3,
                                                                          .memory_format = contiguous,
                                                                          .orientations = 2}));
  print("rotated_pyramid_levels",
        roi_ops::multiscale_roi_align_rotated(maps, rotated, 2, scales, -1, true,
                                              {.degrees = true, .levels = at::tensor({1, 0, 1})}));

  const at::Tensor curves = at::arange(17, at::kDouble).square().remainder(37).view({1, 17});
  print("bezier_defaults", roi_ops::bezier_align(maps[0], curves, 2));
  print("bezier_options", roi_ops::bezier_align(maps[0], curves, {2, 3}, 0.5, {3, 1}, false,
                                                {.memory_format = contiguous, .spatial_scale_x = 0.25}));
}

void print_detections() {
  const at::Tensor numbers = at::arange(60, at::kDouble).square().remainder(23).view({12, 5});
  const at::Tensor rotated = numbers + at::tensor({0., 0., 20., 5., 0.});
  const at::Tensor upright = (numbers + at::tensor({0., 0., 23., 23., 0.})).narrow(1, 0, 4);
  const at::Tensor scores = at::arange(12, at::kDouble).mul(5).remainder(12);
  const at::Tensor groups = at::arange(12).remainder(2);

  print("nms_defaults", roi_ops::nms(upright, scores, 0.3));
  print("nms_options", roi_ops::nms(rotated, scores, 0.1, {.groups = groups, .score_threshold = 2, .degrees = true}));
  print("nms_limit", roi_ops::nms(rotated, scores, 0.1, {.max_kept = 4, .clockwise = true}));
  print("padded_defaults", std::get<0>(roi_ops::padded_nms(upright.view({2, 6, 4}), scores.view({2, 6}), 0.3, 5)));
  const auto [indices, counts] =
      roi_ops::padded_nms(rotated.view({2, 6, 5}), scores.view({2, 6}), 0.1, 5,
                          {.groups = groups.view({2, 6}), .score_threshold = 2, .degrees = true});
  print("padded_indices", indices);
  print("padded_counts", counts);
  print("soft_defaults", std::get<1>(roi_ops::soft_nms(upright, scores)));
  const auto [soft_indices, soft_scores] = roi_ops::soft_nms(
      rotated, scores, 0.1,
      {.method = "gaussian", .sigma = 0.2, .min_score = 0.5, .groups = groups, .max_kept = 6, .degrees = true});
  print("soft_indices", soft_indices);
  print("soft_scores", soft_scores);
  print("iou_defaults", roi_ops::box_iou(upright, upright.narrow(0, 0, 3)));
  print("iou_options",
        roi_ops::box_iou(rotated, rotated.roll(1, 0), {.mode = "iof", .aligned = true, .clockwise = true}));
  print("iou_rotated", roi_ops::box_iou(rotated, rotated, {.rotated = true}));
  print_refusal("nms_columns", [&] { roi_ops::nms(rotated, scores, 0.1); });
  print_refusal("padded_columns", [&] { roi_ops::padded_nms(rotated.view({2, 6, 5}), scores.view({2, 6}), 0.1, 5); });
  print_refusal("iou_columns", [&] { roi_ops::box_iou(rotated, rotated); });
  print("iou_degrees", roi_ops::box_iou(rotated, rotated, {.degrees = true}));

  const at::Tensor masks = numbers.view({2, 6, 5}).clone().requires_grad_();
  const at::Tensor pasted = roi_ops::paste_masks(masks, upright.narrow(0, 0, 2), 20);
  print("paste_defaults", pasted);
  pasted.sum().backward();
  print("paste_gradient", masks.grad());
  print("paste_options",
        roi_ops::paste_masks(masks, upright.narrow(0, 0, 2), {18, 25}, {.convention = "torchvision", .threshold = 9}));

  const auto [keypoints, keypoint_scores] =
      roi_ops::decode_keypoints(numbers.view({2, 2, 3, 5}), upright.narrow(0, 0, 2));
  print("keypoints", keypoints);
  print("keypoint_scores", keypoint_scores);
}

}  // namespace

int main() try {
  const std::vector<at::Tensor> maps = {map(40), map(20)};
  const at::Tensor boxes = at::tensor({0., -3., 2., 21., 30., 0., 10., 20., 240., 260., 0., 5., 9., 215., 219.});
  const at::Tensor rows = boxes.view({3, 5});

  print("defaults", roi_ops::roi_align(maps[0], rows, 2));
  print("aligned", roi_ops::roi_align(maps[0], rows, {2, 3}, 0.125, {3, 1}, true));
  print("options",
        roi_ops::roi_align(
            maps[0], rows, 2, 0.125, 2, false,
            {.mode = "max", .convention = "megengine", .offset = 0.25, .memory_format = at::MemoryFormat::Contiguous}));

  const at::Tensor pooled = roi_ops::multiscale_roi_align(maps, rows, 2, {0.125, 0.0625});
  print("pyramid_defaults", pooled);
  pooled.sum().backward();
  print("pyramid_gradient", maps[1].grad());
  print("pyramid_options", roi_ops::multiscale_roi_align(maps, rows, {3, 2}, {0.125, 0.0625}, {1, 2}, true,
                                                         {.mode = "max",
                                                          .convention = "megengine",
                                                          .canonical_size = 100,
                                                          .canonical_level = 3,
                                                          .memory_format = at::MemoryFormat::Contiguous}));
  print("pyramid_levels",
        roi_ops::multiscale_roi_align(maps, rows, 2, {0.125, 0.0625}, -1, false, {.levels = at::tensor({1, 0, 1})}));

  print_other_regions(maps, rows);
  print_detections();

  const std::vector<int64_t> bins = {2, 3};
  const c10::IValue none;
  print("by_schema",
        roi_ops::call("roi_pool", {maps[0], rows, none, bins, 0.125, "max", "torchvision", none})[0].toTensor());
  print_refusal("unknown_name", [&] { roi_ops::call("roi_puddle", {}); });
  print_refusal("too_few", [&] { roi_ops::call("roi_pool", {maps[0], rows}); });
  print_refusal("wrong_type",
                [&] { roi_ops::call("roi_pool", {maps[0], rows, none, bins, "half", "max", "torchvision", none}); });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
