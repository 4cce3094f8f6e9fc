// The values between the two steps are channels_last, and in the compute type, so that nothing is rounded twice.
#include "regions/ops/common/orientations.h"

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "regions/engines.h"
#include "regions/ops/common/engine_call.h"

namespace roi_ops::oriented {
namespace {

at::Tensor values_like(const at::Tensor& pooled) {
  return allocate_result(pooled.sym_sizes(), pooled.options().dtype(compute_dtype(pooled)),
                         at::MemoryFormat::ChannelsLast);
}

// The engines of the derivatives take one dtype for the maps and the values.
std::vector<at::Tensor> widened(at::TensorList maps) {
  std::vector<at::Tensor> wide;
  for (const at::Tensor& map : maps) {
    wide.push_back(map.element_size() == 2 ? map.to(at::kFloat) : map);
  }
  return wide;
}

// These two fill `result`, and return it.
at::Tensor turn(TurnPass pass, const Regions& regions, const at::Tensor& input, at::Tensor result) {
  const auto by_bins = [](const at::Tensor& flat, const void* data) {
    return BinTensor{const_cast<void*>(data), flat.stride(0), flat.stride(1), flat.stride(2)};
  };
  const at::Tensor from = input.flatten(2);
  const at::Tensor to = result.flatten(2);
  const HeldBoxes boxes(regions.boxes, std::nullopt);
  engines::run(engines::turn_channels, {regions.name, pass.transposed ? input : result},
               {pass, regions.orientations, boxes.table(), by_bins(from, from.const_data_ptr()),
                by_bins(to, to.mutable_data_ptr()), static_cast<int>(to.size(1)), static_cast<int>(to.size(2))});
  return result;
}

at::Tensor plain_pool(const Regions& regions, at::TensorList maps, at::Tensor result) {
  engines::run(engines::pool_forward, {regions.name, maps[0]},
               EngineCall(regions, maps, Access::Read, result, Access::Write).pooling);
  return result;
}

// The sum for each box. Unlike ATen's, ours gives the same bits with any number of threads.
at::Tensor sum_of_rows(const at::Tensor& values) {
  const at::Tensor rows = values.permute({0, 2, 3, 1}).reshape({values.size(0), 1, -1});
  return call_by_name("roi_ops::roi_score_pool", {std::vector{rows}, 1});
}

constexpr TurnPass kForward = {/*transposed=*/false, /*slope=*/false};
constexpr TurnPass kSlope = {/*transposed=*/false, /*slope=*/true};
constexpr TurnPass kTransposed = {/*transposed=*/true, /*slope=*/false};
constexpr TurnPass kTransposedSlope = {/*transposed=*/true, /*slope=*/true};

}  // namespace

void pool_forward(const Regions& regions, at::TensorList maps, const at::Tensor& result) {
  turn(kForward, regions, plain_pool(regions, maps, values_like(result)), result);
}

void pool_backward(const Regions& regions, at::TensorList map_gradients, const at::Tensor& gradient) {
  const at::Tensor values = turn(kTransposed, regions, gradient, values_like(gradient));
  engines::run(engines::pool_backward, {regions.name, gradient},
               EngineCall(regions, map_gradients, Access::Write, values, Access::Read).pooling);
}

// The angle of a box moves its samples, and it also changes the turn. So each derivative has two terms.
void box_gradient(const Regions& regions, at::TensorList maps, const at::Tensor& gradient, const at::Tensor& sums) {
  const std::vector<at::Tensor> wide = widened(maps);
  const at::Tensor values = turn(kTransposed, regions, gradient, values_like(gradient));
  engines::run(engines::box_gradient, {regions.name, wide[0]},
               EngineCall(regions, wide, Access::Read, values, Access::Read).pooling, sums.mutable_data_ptr());
  turn(kTransposedSlope, regions, gradient, values).mul_(plain_pool(regions, maps, values_like(gradient)));
  // A bad box pools to NaN, but gets no gradient. Where a NaN has another cause, the first term reports it.
  sums.narrow(1, kAngleColumn, 1).add_(sum_of_rows(values).nan_to_num_(0, HUGE_VAL, -HUGE_VAL));
}

void box_tangent(const Regions& regions, at::TensorList maps, const at::Tensor& tangent, const at::Tensor& result) {
  const std::vector<at::Tensor> wide = widened(maps);
  const at::Tensor values = values_like(result);
  engines::run(engines::box_tangent, {regions.name, wide[0]},
               EngineCall(regions, wide, Access::Read, values, Access::Write).pooling, tangent.const_data_ptr());
  const at::Tensor of_samples = turn(kForward, regions, values, values_like(result));
  const at::Tensor slopes = turn(kSlope, regions, plain_pool(regions, maps, values), values_like(result));
  result.copy_(of_samples.add_(slopes.mul_(tangent.select(1, kAngleColumn).reshape({-1, 1, 1, 1}))));
}

}  // namespace roi_ops::oriented
