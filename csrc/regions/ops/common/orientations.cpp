// The values between the two steps are channels_last, and in the compute type. To stay within the bound on scratch
// memory, they hold a batch of the boxes or of the channels.
#include "regions/ops/common/orientations.h"

#include "binding/backends.h"
#include "binding/checks.h"
#include "binding/engines.h"
#include "binding/linear.h"
#include "regions/ops/common/engine_call.h"
#include "regions/plan/turn.h"

namespace roi_ops::oriented {
namespace {

// The engines copy no maps that are so many times as large as the result, which leaves room beside them.
constexpr int64_t kUncopiedMapRatio = 16;
// The derivatives hold up to three buffers. They leave room for the engines, and for the backward pass of the maps,
// which malloc may not serve from the same memory.
constexpr int64_t kDerivativeBuffers = 8;
// The rest goes to the schedule of the backward pass.
constexpr int64_t kGradientPercent = 62;

// How the pooled values are cut up.
struct Batches {
  int64_t rows;
  int64_t channels;

  // As many whole boxes as leave room for `buffers`, and at least one.
  static Batches of_boxes(at::TensorList maps, const at::Tensor& pooled, int64_t buffers) {
    const int64_t count = pooled.size(0);
    const int64_t fit = values_in(room_beside(maps, pooled) / buffers, pooled) / (pooled.numel() / count);
    return {select::even_piece(static_cast<int>(count), static_cast<int>(std::min(fit, count))), pooled.size(1)};
  }

  // As many channels of `rows` boxes as fit in `bytes`.
  static Batches of_channels(const at::Tensor& pooled, int64_t rows, int64_t bytes) {
    const int64_t fit = values_in(bytes, pooled) / (rows * pooled.size(2) * pooled.size(3));
    return {rows, select::turned_batch(static_cast<int>(pooled.size(1)), fit)};
  }

  static int64_t room_beside(at::TensorList maps, const at::Tensor& pooled) {
    return std::max(bytes_of(pooled), bytes_of(maps) / kUncopiedMapRatio);
  }

  // Memory that each batch uses in turn.
  at::Tensor buffer(const at::Tensor& pooled, std::optional<at::ScalarType> dtype = std::nullopt) const {
    return allocate_result({rows, channels, pooled.size(2), pooled.size(3)},
                           pooled.options().dtype(dtype.value_or(compute_dtype(pooled))),
                           at::MemoryFormat::ChannelsLast);
  }

  // Calls body(regions of a batch, part), where part(tensor) gives the batch's rows of a tensor.
  template <class Body>
  void for_each_of_boxes(const Regions& regions, const Body& body) const {
    for (int64_t first = 0; first < regions.boxes.size(0); first += rows) {
      const auto part = [&](const at::Tensor& all) { return slice(all, 0, first, rows); };
      Regions batch = regions;
      batch.boxes = part(regions.boxes);
      if (given(regions.levels)) {
        batch.levels = part(regions.levels.value_or(at::Tensor()));
      }
      body(batch, part);
    }
  }

  // Calls body(maps of a batch, first channel, the batch's channels of `pooled`).
  template <class Body>
  void for_each_of_channels(at::TensorList maps, const at::Tensor& pooled, const Body& body) const {
    for (int64_t first = 0; first < pooled.size(1); first += channels) {
      std::vector<at::Tensor> batch;
      for (const at::Tensor& map : maps) {
        batch.push_back(slice(map, 1, first, channels));
      }
      body(batch, first, slice(pooled, 1, first, channels));
    }
  }

 private:
  static int64_t values_in(int64_t bytes, const at::Tensor& pooled) {
    return bytes / static_cast<int64_t>(c10::elementSize(compute_dtype(pooled)));
  }

  static at::Tensor slice(const at::Tensor& all, int64_t dim, int64_t first, int64_t count) {
    return count == all.size(dim) ? all : all.slice(dim, first, first + count);
  }
};

// The start of a buffer, for a last batch that is smaller.
at::Tensor shaped_as(const at::Tensor& buffer, const at::Tensor& batch) {
  const at::IntArrayRef sizes = batch.sizes();
  return sizes == buffer.sizes() ? buffer : buffer.as_strided(sizes, c10::get_channels_last_strides_2d(sizes));
}

// These fill `result`, and return it. Here it takes the channels from `first_channel` on.
at::Tensor turn(TurnPass pass, const Regions& regions, const at::Tensor& input, at::Tensor result,
                int64_t first_channel = 0) {
  const auto by_bins = [](const at::Tensor& flat, const void* data) {
    return BinTensor{const_cast<void*>(data), flat.stride(0), flat.stride(1), flat.stride(2)};
  };
  const at::Tensor from = input.flatten(2);
  const at::Tensor to = result.flatten(2);
  const HeldBoxes boxes(regions.boxes, std::nullopt);
  const Range channels = {static_cast<int>(first_channel), static_cast<int>(first_channel + to.size(1))};
  engines::turn_channels({regions.name, pass.transposed ? input : result},
                         {pass, regions.orientations, boxes.table(), by_bins(from, from.const_data_ptr()),
                          by_bins(to, to.mutable_data_ptr()), channels, static_cast<int>(to.size(2))});
  return result;
}

at::Tensor plain_pool(const Regions& regions, at::TensorList maps, at::Tensor result) {
  engines::pool_forward({regions.name, maps[0]},
                        EngineCall(regions, maps, Access::Read, result, Access::Write).pooling);
  return result;
}

at::Tensor plain_box_gradient(const Regions& regions, at::TensorList maps, const at::Tensor& gradient,
                              at::Tensor result) {
  engines::box_gradient({regions.name, maps[0]},
                        EngineCall(regions, maps, Access::Read, gradient, Access::Read).pooling,
                        result.mutable_data_ptr());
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
  const Batches batches = Batches::of_boxes(maps, result, 1);
  const at::Tensor buffer = batches.buffer(result);
  batches.for_each_of_boxes(regions, [&](const Regions& batch, const auto& rows) {
    const at::Tensor part = rows(result);
    turn(kForward, batch, plain_pool(batch, maps, shaped_as(buffer, part)), part);
  });
}

void pool_backward(const Regions& regions, at::TensorList map_gradients, const at::Tensor& gradient) {
  const int64_t allowance = bytes_of(map_gradients) + bytes_of(gradient);
  const Batches batches = Batches::of_channels(gradient, gradient.size(0), allowance * kGradientPercent / 100);
  const at::Tensor buffer = batches.buffer(gradient);
  batches.for_each_of_channels(map_gradients, gradient, [&](at::TensorList maps, int64_t first, const auto& part) {
    const at::Tensor values = turn(kTransposed, regions, gradient, shaped_as(buffer, part), first);
    EngineCall call(regions, maps, Access::Write, values, Access::Read);
    call.pooling.scratch_bytes = allowance - bytes_of(buffer);
    engines::pool_backward({regions.name, gradient}, call.pooling);
  });
}

void box_gradient(const Regions& regions, at::TensorList maps, const at::Tensor& gradient, const at::Tensor& sums) {
  const Batches batches = Batches::of_channels(gradient, Batches::of_boxes(maps, gradient, kDerivativeBuffers).rows,
                                               Batches::room_beside(maps, gradient) / kDerivativeBuffers);
  const at::ScalarType dtype = gradient.scalar_type();
  // The engine takes the dtype of the maps. It is linear, so further runs add the bits that a rounding has dropped.
  const int runs = dtype == at::kBFloat16 ? 3 : dtype == at::kHalf ? 2 : 1;
  const at::Tensor buffers[] = {batches.buffer(gradient), batches.buffer(gradient),
                                runs > 1 ? batches.buffer(gradient, dtype) : at::Tensor()};
  sums.zero_();
  batches.for_each_of_boxes(regions, [&](const Regions& batch, const auto& rows) {
    const at::Tensor incoming = rows(gradient);
    const at::Tensor total = rows(sums);
    const at::Tensor term = total.new_empty(total.sizes());
    batches.for_each_of_channels(maps, incoming, [&](at::TensorList slices, int64_t first, const auto& part) {
      const at::Tensor values = turn(kTransposed, batch, incoming, shaped_as(buffers[0], part), first);
      const at::Tensor other = shaped_as(buffers[1], part);
      const at::Tensor rounded = runs > 1 ? shaped_as(buffers[2], part).copy_(values) : values;
      total.add_(plain_box_gradient(batch, slices, rounded, term));
      for (int run = 1; run < runs; ++run) {
        total.add_(plain_box_gradient(batch, slices, rounded.copy_(values.sub_(other.copy_(rounded))), term));
      }
      // The angle also moves the turn. A bad box pools to NaN, but gets no gradient. Where a NaN has another cause, the
      // terms above report it.
      turn(kTransposedSlope, batch, incoming, values, first).mul_(plain_pool(batch, slices, other));
      total.narrow(1, kAngleColumn, 1).add_(sum_of_rows(values).nan_to_num_(0, HUGE_VAL, -HUGE_VAL));
    });
  });
}

void box_tangent(const Regions& regions, at::TensorList maps, const at::Tensor& tangent, const at::Tensor& result) {
  const Batches batches = Batches::of_boxes(maps, result, kDerivativeBuffers);
  const at::Tensor buffers[] = {batches.buffer(result), batches.buffer(result), batches.buffer(result)};
  batches.for_each_of_boxes(regions, [&](const Regions& batch, const auto& rows) {
    const at::Tensor part = rows(result);
    const at::Tensor motion = rows(tangent);
    const at::Tensor values = shaped_as(buffers[0], part);
    engines::box_tangent({regions.name, maps[0]}, EngineCall(batch, maps, Access::Read, values, Access::Write).pooling,
                         motion.const_data_ptr());
    const at::Tensor of_samples = turn(kForward, batch, values, shaped_as(buffers[1], part));
    const at::Tensor slopes = turn(kSlope, batch, plain_pool(batch, maps, values), shaped_as(buffers[2], part));
    part.copy_(of_samples.add_(slopes.mul_(motion.select(1, kAngleColumn).reshape({-1, 1, 1, 1}))));
  });
}

}  // namespace roi_ops::oriented
