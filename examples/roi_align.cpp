// RoIAlign and its gradient with LibTorch, and no Python in the process. Build and run it with:
//   c++ examples/roi_align.cpp -o roi_align $(python -m roi_ops --cflags --libs) && ./roi_align
#include <ATen/ATen.h>
#include <roi_ops/roi_ops.h>

#include <iostream>

namespace {

void print(const char* name, const at::Tensor& tensor) {
  const at::Tensor values = tensor.flatten();
  std::cout << name << ':';
  for (int64_t index = 0; index < values.numel(); ++index) {
    std::cout << ' ' << values[index].item<float>();
  }
  std::cout << '\n';
}

}  // namespace

int main() try {
  const at::Tensor features = at::arange(36, at::kFloat).view({1, 1, 6, 6}).requires_grad_();
  const at::Tensor boxes = at::tensor({0.F, 1.F, 1.F, 5.F, 5.F}).view({1, 5});  // image, x1, y1, x2, y2

  const at::Tensor pooled = roi_ops::roi_align(features, boxes, /*output_size=*/2, /*spatial_scale=*/1.0,
                                               /*sampling_ratio=*/2, /*aligned=*/true);
  pooled.sum().backward();

  print("pooled", pooled);
  print("gradient", features.grad());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
