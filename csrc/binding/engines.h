// The one way from an operator to a kernel: ask select/ for a plan, log it, and run the engine of the device.
#pragma once

#include <ATen/core/Tensor.h>

#include "nms/geometry.h"
#include "paste/geometry.h"
#include "regions/geometry/bezier.h"
#include "regions/geometry/orientations.h"
#include "regions/geometry/pooling.h"
#include "scores/geometry.h"
#include "windows/geometry/windows.h"

namespace roi_ops::engines {

struct Caller {
  const char* name;          // of the operator
  const at::Tensor& tensor;  // of the call's device and dtype; a complex number counts as two real ones
};

void pool_forward(const Caller& caller, const Pooling& pooling);
void pool_backward(const Caller& caller, const Pooling& pooling);
// The pointer is to a contiguous tensor in the compute type, of the shape of the offsets or else of the boxes.
void box_gradient(const Caller& caller, const Pooling& pooling, void* result);
void box_tangent(const Caller& caller, const Pooling& pooling, const void* tangent);
// A step before the pooling of curves, with nothing to choose.
void place_curves(const Caller& caller, const CurveCall& call);
void turn_channels(const Caller& caller, const TurnCall& call);

void unfold(const Caller& caller, const Windows<int64_t>& call);
void fold(const Caller& caller, const Windows<int64_t>& call);
// Fills the table of a mean's total weights. `call` is WindowTotals::table. On CUDA it may be the mean
// itself, and the result is then its image over those totals.
void normalize(const Caller& caller, const Windows<int64_t>& call, void* result);

void sum_scores(const Caller& caller, const ScoreSums& sums);

void box_iou(const Caller& caller, const IouCall& call);
void suppress(const Caller& caller, const NmsCall& call);
void paste(const Caller& caller, const PasteCall& call);
void paste_backward(const Caller& caller, const PasteCall& call);

// Tensor::contiguous, but several times as fast for a channels_last image on CUDA.
at::Tensor contiguous(const at::Tensor& image);

// For an operator that is made of ATen's, and has no plan to log.
void log_aten_call(const Caller& caller, const char* direction);

}  // namespace roi_ops::engines
