#include "paste/plan.h"

#include <algorithm>

namespace roi_ops::select {
namespace {

// A tile is cleared, and must still be in cache when the box's part of it is written again.
constexpr int kCudaPasteTileBytes = 16 << 10;
constexpr int kCpuPasteTileBytes = 256 << 10;
constexpr int kMaxPasteColumns = 8192;      // which bounds the CPU's table of taps
constexpr int kMinGradientTileSide = 1536;  // so that the image of a usual detector is one tile
constexpr int kMaxGradientTiles = 65535;    // along one axis of a CUDA grid

bool is_small_paste(const PasteCall& call) {
  return is_serial(call.planes() * call.mask_size.y * call.mask_size.x,
                   call.planes() * call.image_size.y * call.image_size.x);
}

PastePlan plan_paste(const PasteCall& call, c10::ScalarType dtype, int tile_bytes, Choices& choices) {
  choices.record("tiles");
  const int pixels = tile_bytes / (call.has_threshold ? 1 : element_size(dtype));
  const PerAxis<int> image = {std::max(call.image_size.y, 1), std::max(call.image_size.x, 1)};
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

CudaPasteBackwardPlan cuda_paste_backward(const PasteCall& call, c10::ScalarType, const CudaFacts&, Choices& choices) {
  choices.record("rows");
  // The float64 sums of all tiles must take no more memory than the image does in 16 bits.
  const PerAxis<int> image = {std::max(call.image_size.y, 1), std::max(call.image_size.x, 1)};
  const int64_t affordable = int64_t{image.y} * image.x / 4 / call.mask_size.y / call.mask_size.x;
  for (int side = kMinGradientTileSide;; side *= 2) {
    const PasteTiling tiling = {{side, side}, {ceil_div(image.y, side), ceil_div(image.x, side)}};
    if (tiling.per_plane() <= std::clamp<int64_t>(affordable, 1, kMaxGradientTiles)) {
      return {tiling};
    }
  }
}

PlainPlan cpu_paste_backward(const PasteCall& call, c10::ScalarType, const CpuFacts&, Choices& choices) {
  choices.record("rows");
  return {is_small_paste(call)};
}

}  // namespace roi_ops::select
