#include "paste/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// A tile is cleared, and must still be in cache when the box's part of it is written again.
constexpr int kCudaPasteTileBytes = 16 << 10;
constexpr int kCpuPasteTileBytes = 256 << 10;
constexpr int kMaxPasteColumns = 8192;  // which bounds the CPU's table of taps

bool is_small_paste(const PasteCall& call) {
  return is_serial(call.planes() * call.mask_size.y * call.mask_size.x,
                   call.planes() * call.image_size.y * call.image_size.x);
}

PastePlan plan_paste(const PasteCall& call, c10::ScalarType dtype, int tile_bytes, Choices& choices) {
  choices.record("tiles");
  const int pixels = tile_bytes / (call.has_threshold ? 1 : element_size(dtype));
  const PerAxis<int> image = call.image_size;
  const int columns = even_piece(image.x, std::min(pixels, kMaxPasteColumns));
  const int rows = columns == image.x ? even_piece(image.y, pixels / columns) : 1;
  return {is_small_paste(call), {{rows, columns}, {ceil_div(image.y, rows), ceil_div(image.x, columns)}}};
}

}  // namespace

PastePlan cuda_paste(const PasteCall& call, c10::ScalarType dtype, const CudaFacts&, Choices& choices) {
  return plan_paste(call, dtype, kCudaPasteTileBytes, choices);
}

PastePlan cpu_paste(const PasteCall& call, c10::ScalarType dtype, const CpuFacts&, Choices& choices) {
  return plan_paste(call, dtype, kCpuPasteTileBytes, choices);
}

PlainPlan cuda_paste_backward(const PasteCall&, c10::ScalarType, const CudaFacts&, Choices& choices) {
  choices.record("rows");
  return {};
}

PlainPlan cpu_paste_backward(const PasteCall& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  choices.record("rows");
  return {is_small_paste(call)};
}

}  // namespace roi_ops::select
