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

void print_refusal(const char* label, const std::string& name, const std::vector<c10::IValue>& arguments) {
  try {
    roi_ops::call(name, arguments);
  } catch (const c10::Error& error) {
    const std::string message = error.what_without_backtrace();
    std::cout << label << ' ' << std::quoted(message.substr(0, message.find('\n'))) << '\n';
  }
}

at::Tensor map(int64_t side) {
  const at::Tensor values = at::arange(2 * side * side, at::kDouble).square().remainder(31);
  return values.view({1, 2, side, side}).contiguous(at::MemoryFormat::ChannelsLast).requires_grad_();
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

  const std::vector<int64_t> bins = {2, 3};
  const c10::IValue none;
  print("by_schema",
        roi_ops::call("roi_pool", {maps[0], rows, none, bins, 0.125, "max", "torchvision", none})[0].toTensor());
  print_refusal("unknown_name", "roi_puddle", {});
  print_refusal("too_few", "roi_pool", {maps[0], rows});
  print_refusal("wrong_type", "roi_pool", {maps[0], rows, none, bins, "half", "max", "torchvision", none});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
