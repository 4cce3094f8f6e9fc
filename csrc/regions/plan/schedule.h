// The part of a backward plan that sizes the schedule of regions/cuda/backward/gather/schedule.h.
#pragma once

#include "regions/plan/backward.h"

namespace roi_ops::select {

bool too_small_to_schedule(const Pooling& pooling);

// An array of the schedule is left out if it would take too much of `spare_bytes`, as the tiles of a thin map would.
void plan_schedule(const Pooling& pooling, int element_size, int64_t spare_bytes, CudaBackwardPlan& plan);

}  // namespace roi_ops::select
