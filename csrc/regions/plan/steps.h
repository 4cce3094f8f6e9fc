// The plans for the two steps beside pooling: placing the bins of curves, and turning orientation channels.
#pragma once

#include "regions/geometry/orientations.h"

namespace roi_ops::select {

// A CPU task takes so many bins of one box, and goes through them so many channels at a time.
struct TurnPlan {
  bool serial;
  int piece_channels;
  int piece_bins;
};

}  // namespace roi_ops::select
