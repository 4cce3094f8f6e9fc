// Prints the sum of what a saved model returns. Without the header, only the linker's flags keep roi_ops loaded.
#include <torch/script.h>

#include <iostream>

int main(int /*count*/, char** arguments) try {
  torch::jit::Module model = torch::jit::load(arguments[1]);
  const at::Tensor features = at::arange(36, at::kFloat).view({1, 1, 6, 6});
  const at::Tensor boxes = at::tensor({0.F, 1.F, 1.F, 5.F, 5.F}).view({1, 5});
  std::cout << model.forward({features, boxes}).toTensor().sum().item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
