// The plans for box IoU.
#pragma once

#include "core/engine.h"
#include "iou/geometry.h"

namespace roi_ops::select {

constexpr int kIouThreads = 256;  // and the most rows or columns of a tile, on either device
constexpr int kMaxIouTile = 4096;

// A task computes a tile of the result. Aligned boxes count as one column.
struct IouPlan {
  bool serial;
  PerAxis<int> tile;  // on CUDA, its width is a power of two
  PerAxis<int> tiles;

  int64_t tasks() const { return int64_t{tiles.y} * tiles.x; }
};

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(box_iou, iou, IouCall, select::IouPlan, select::IouPlan)

}  // namespace roi_ops
