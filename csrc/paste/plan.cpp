#include "paste/plan.h"

#include <algorithm>

#include "core/serial.h"

namespace roi_ops::select {
namespace {

// A tile is cleared, and must still be in cache when the box's part of it is written again.
constexpr int kCudaPasteTileBytes = 16 << 10;
constexpr int kCpuPasteTileBytes = 256 << 10;
constexpr int kMaxPasteColumns = 8192;  // which bounds the CPU's table of taps

constexpr const char* kOnlyPasteKernel = "it has one kernel";

bool is_small_paste(const PasteCall& call) {
  return is_serial(call.planes() * call.mask_size.y * call.mask_size.x,
                   call.planes() * call.image_size.y * call.image_size.x);
}

PastePlan plan_paste(const PasteCall& call, c10::ScalarType dtype, int tile_bytes) {
  const int pixels = tile_bytes / (call.has_threshold ? 1 : element_size(dtype));
  const PerAxis<int> image = call.image_size;
  const int columns = even_piece(image.x, std::min(pixels, kMaxPasteColumns));
  const int rows = columns == image.x ? even_piece(image.y, pixels / columns) : 1;
  return {
      kOnlyPasteKernel, is_small_paste(call), {{rows, columns}, {ceil_div(image.y, rows), ceil_div(image.x, columns)}}};
}

}  // namespace

PastePlan cuda_paste(const PasteCall& call, c10::ScalarType dtype, const CudaFacts& /*device*/) {
  return plan_paste(call, dtype, kCudaPasteTileBytes);
}

PastePlan cpu_paste(const PasteCall& call, c10::ScalarType dtype, const CpuFacts& /*cpu*/) {
  return plan_paste(call, dtype, kCpuPasteTileBytes);
}

PasteBackwardPlan cuda_paste_backward(const PasteCall& /*call*/, c10::ScalarType /*dtype*/,
                                      const CudaFacts& /*device*/) {
  return {kOnlyPasteKernel};
}

PasteBackwardPlan cpu_paste_backward(const PasteCall& call, c10::ScalarType /*dtype*/, const CpuFacts& /*cpu*/) {
  return {kOnlyPasteKernel, is_small_paste(call)};
}

}  // namespace roi_ops::select
