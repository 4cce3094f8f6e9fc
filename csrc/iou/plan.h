// The plans for box IoU.
#pragma once

#include "core/engine.h"
#include "iou/gradient.h"

namespace roi_ops::select {

constexpr int kIouThreads = 256;  // and the most rows or columns of a tile, on either device
constexpr int kMaxIouTile = 4096;

// A task computes a tile of the result. Aligned boxes count as one column.
struct IouPlan {
  bool serial;
  PerAxis<int> tile;   // on CUDA, its width is a power of two
  PerAxis<int> tiles;  // of an image

  int64_t tasks() const { return int64_t{tiles.y} * tiles.x; }
};

// The gradient of one set of boxes. A task sums a share of the other set for a tile of boxes.
struct IouSumPlan {
  int tile;  // on CUDA, a power of two
  int tiles;
  int share;
  int shares;  // if there are several, their sums are added afterwards
};

constexpr int kCpuIouSumTile = 64;

struct IouGradientPlan {
  bool serial;
  IouSumPlan sides[2];
};

}  // namespace roi_ops::select

namespace roi_ops {

ROI_OPS_ENGINE(box_iou, iou, IouCall, select::IouPlan, select::IouPlan)
ROI_OPS_ENGINE(box_iou_gradient, iou_gradient, IouGradientCall, select::IouGradientPlan, select::IouGradientPlan)

}  // namespace roi_ops
