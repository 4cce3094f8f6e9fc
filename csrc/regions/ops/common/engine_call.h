// From the tensors of a region operator to the plain data that its engines take.
#pragma once

#include <c10/core/DeviceGuard.h>

#include "regions/ops/common/regions.h"

namespace roi_ops {

enum class Access : int8_t { Read, Write };

// A call as the engines see it, with its rows checked, on the right device, and with the tensors that it converted.
class EngineCall {
 public:
  EngineCall(const Regions& regions, at::TensorList maps, Access map_access, const at::Tensor& pooled,
             Access pooled_access);

  Pooling pooling = {};

 private:
  // Gives each row of curves a deformable box, in map pixels.
  void place_curves(const char* name);

  c10::DeviceGuard guard_;
  HeldBoxes boxes_;
  at::Tensor pooled_;
  at::Tensor tall_map_;
  at::Tensor offsets_;
  at::Tensor placed_;
};

}  // namespace roi_ops
