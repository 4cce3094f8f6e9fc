// How a warp adds the bins of one box to its tile. Each lane owns a column of pixels.
#pragma once

#include "core/blocked_sum.h"
#include "regions/cuda/backward/tile.cuh"
#include "regions/cuda/readers.cuh"
#include "regions/geometry/pixel_bins.h"
#include "regions/plan/separable.h"

namespace roi_ops::cuda {

constexpr int kRows = select::kSeparableTile.y;
constexpr int kRowBins = kWarp / kRows;  // whose weights on the tile the lanes work out at once
constexpr int kColumnBins = 16;          // whose weights a lane keeps

// The dtype is chosen at run time. That costs little, and spares the build two copies of each kernel.
template <class Body>
__device__ __forceinline__ void with_stored_type(c10::ScalarType dtype, const Body& body) {
  dtype == c10::kFloat ? body(float{}) : dtype == c10::kBFloat16 ? body(c10::BFloat16{}) : body(c10::Half{});
}

constexpr int kChannelPitch = kRows * kWarp + 4;

// A warp's shared memory.
union WarpMemory {
  struct {
    float columns[kColumnBins][kWarp];
    Pack<float, 4> rows[kRowBins][kRows / 4];
  } weights;
  float sums[select::kSeparableChannels * kChannelPitch];

  __device__ static int place(int channel, int y, int x) { return channel * kChannelPitch + y * kWarp + x; }
};

// The rows of bins that a warp takes: kRowBins from every `step`-th of `all`.
struct RowShare {
  Range all;
  int step;
};

template <int Channels>
struct ColumnSums {
  const Pooling& pooling;
  const Tile& area;       // of the block
  PerAxis<Range> pixels;  // of the tile
  c10::ScalarType dtype;
  Range channels;
  WarpMemory& memory;
  BlockedSums<float, kRows * Channels> blocks;
  float values[kRows * Channels] = {};  // [row][channel]

  __device__ int x() const { return pixels.x.begin + lane_id(); }
};

struct SampledWeights {
  __device__ static Interval<float> positions(Range pixels) { return positions_reaching<float>(pixels); }

  __device__ static float of(const Pooling& pooling, const Tile& tile, const Box<float>& box, Dim dim, int bin,
                             int pixel) {
    const TileAxis<float> own = {pooling.sampling, {pixel, pixel + 1}, along(dim, tile.map_size)};
    const Axis<float> axis = along(dim, box.axes);
    Samples<float> samples =
        axis_samples<false>(pooling.sampling, axis, bin, 0.0F, map_limits<float>(pooling.sampling, own.map_size));
    if (samples.on_map.size() > 2 && samples.span > 0) {
      // Estimating which samples are near the tile, with a margin, is quicker than searching for them.
      const float rate = __fdividef(samples.parts, samples.span);
      const float reach = 1 + 2 * rounding_margin(axis);
      const auto sample_at = [&](float distance) {
        const float sample = (static_cast<float>(pixel) - samples.origin + distance) * rate - samples.phase;
        return static_cast<int>(std::ceil(sample));
      };
      samples.on_map =
          rate < kMaxExactSamples ? samples.on_map & Range{sample_at(-reach), sample_at(reach)} : samples.on_map;
    }
    float weight[1];
    // After that estimate, a short range needs none of the searching in mean_weights.
    ROI_OPS_RARELY(samples.on_map.size() > kSamplesInBlock)
    ? own.mean_weights(samples, weight) : own.axis_weights(samples, samples.on_map, samples.scale, weight);
    return weight[0];
  }
};

template <class PixelBin>
struct PixelWeights {
  __device__ static Interval<float> positions(Range pixels) {
    return positions_reaching<float>(
        {pixels.begin + (std::is_same_v<PixelBin, RoundedBin<float>> ? 1 : 0), pixels.end});
  }

  __device__ static float of(const Pooling& pooling, const Tile& /*tile*/, const Box<float>& box, Dim dim, int bin,
                             int pixel) {
    const PixelBin own(pooling, box, bin, dim);
    return own.pixels.contains(pixel) ? own.weight(pixel) * own.scale : 0;
  }
};

// A lane first sums the incoming gradient along each row of bins, and then spreads those sums down its column.
template <class Weights>
struct AverageBins : Weights {
  template <int Channels>
  __device__ __forceinline__ static void add(ColumnSums<Channels>& sums, const Box<float>& box, RowShare rows,
                                             Range columns) {
    const Pooling& pooling = sums.pooling;
#pragma unroll 1
    for (; __any_sync(kAllLanes, !columns.empty()) != 0; columns.begin += kColumnBins) {
      const Range own = {columns.begin, lesser(columns.end, columns.begin + kColumnBins)};
      const int longest = hull_across_lanes({0, own.size()}).end;
#pragma unroll 1
      for (int j = own.begin; j < own.end; ++j) {
        sums.memory.weights.columns[j - own.begin][lane_id()] =
            Weights::of(pooling, sums.area, box, Dim::X, j, sums.x());
      }
#pragma unroll 1
      for (int top = rows.all.begin; top < rows.all.end; top += rows.step) {
        const int i = top + lane_id() / kRows;
        const int y = sums.pixels.y.begin + lane_id() % kRows;
        const float weight = i < rows.all.end ? Weights::of(pooling, sums.area, box, Dim::Y, i, y) : 0;
        __syncwarp();
        reinterpret_cast<float*>(sums.memory.weights.rows)[lane_id()] = weight;
        __syncwarp();
        add_rows(sums, box.row, top, __ballot_sync(kAllLanes, weight != 0), own, longest);
      }
    }
  }

 private:
  // `used` has a bit for each of the rows' weights that is not 0.
  template <int Channels>
  __device__ __forceinline__ static void add_rows(ColumnSums<Channels>& sums, int row, int top, unsigned used,
                                                  Range columns, int longest) {
    constexpr int kColumnsAtOnce = Channels < 4 ? 2 : 1;  // as registers allow
    const auto is_used = [used](int bin) { return (used & ((1U << kRows) - 1) << bin * kRows) != 0; };
    const Strided& incoming = sums.pooling.pooled;
    float along_rows[kRowBins][Channels] = {};
    with_stored_type(sums.dtype, [&](auto stored) {
      using S = decltype(stored);
      const StridedReader<S, Channels> reader(incoming.at<const S>(row, sums.channels.begin, top, 0), incoming.channel,
                                              sums.channels.size());
      int offsets[kRowBins];
#pragma unroll
      for (int bin = 0; bin < kRowBins; ++bin) {
        offsets[bin] = is_used(bin) ? bin * static_cast<int>(incoming.row) : 0;
      }
#pragma unroll 1
      for (int k = 0; k < longest; k += kColumnsAtOnce) {
        float weights[kColumnsAtOnce];
        Pack<S, Channels> gradient[kColumnsAtOnce][kRowBins] = {};
#pragma unroll
        for (int v = 0; v < kColumnsAtOnce; ++v) {
          weights[v] = k + v < columns.size() ? sums.memory.weights.columns[k + v][lane_id()] : 0;
#pragma unroll
          for (int bin = 0; bin < kRowBins; ++bin) {
            // A bin of weight 0 must not be read. Loading bin 0 in its place, unused, is cheaper than a branch.
            gradient[v][bin] = reader.read(offsets[bin] + (weights[v] != 0 ? columns.begin + k + v : 0) *
                                                              static_cast<int>(incoming.column));
          }
        }
#pragma unroll
        for (int v = 0; v < kColumnsAtOnce; ++v) {
#pragma unroll
          for (int n = 0; n < kRowBins * Channels && weights[v] != 0; ++n) {
            float& sum = along_rows[n / Channels][n % Channels];
            sum = fma(weights[v], gradient[v][n / Channels][n % Channels], sum);
          }
        }
      }
    });
#pragma unroll
    for (int bin = 0; bin < kRowBins; ++bin) {
      if (is_used(bin)) {
        const Pack<float, 4> weights[] = {sums.memory.weights.rows[bin][0], sums.memory.weights.rows[bin][1]};
#pragma unroll
        for (int n = 0; n < kRows * Channels; ++n) {
          const int y = n / Channels;
          sums.values[n] = fma(weights[y / 4][y % 4], along_rows[bin][n % Channels], sums.values[n]);
        }
      }
    }
    sums.blocks.count(sums.values, kRowBins);
  }
};

// For RoIPool, whose argmax is the row-major index of a pixel. A lane compares it with those of its column.
struct ArgmaxBins : PixelWeights<RoundedBin<float>> {
  template <int Channels>
  __device__ __forceinline__ static void add(ColumnSums<Channels>& sums, const Box<float>& box, RowShare rows,
                                             Range columns) {
    const Pooling& pooling = sums.pooling;
    const unsigned width = sums.area.map_size.x;  // unsigned, since rows below the map may overflow
    const unsigned first_pixel = sums.pixels.y.begin * width + sums.x();
    with_stored_type(sums.dtype, [&](auto stored) {
      const auto reader_of = [&](const Strided& tensor, auto value) {
        return StridedReader<decltype(value), Channels>(
            tensor.at<const decltype(value)>(box.row, sums.channels.begin, 0, 0), tensor.channel, sums.channels.size());
      };
      const auto offset = [](const Strided& tensor, int i, int j) {
        return i * static_cast<int>(tensor.row) + j * static_cast<int>(tensor.column);
      };
      const auto argmaxes = reader_of(pooling.argmax, int{});
      const auto gradients = reader_of(pooling.pooled, stored);
#pragma unroll 1
      for (int top = rows.all.begin; top < rows.all.end; top += rows.step) {
#pragma unroll 1
        for (int j = columns.begin; j < columns.end; ++j) {
          Pack<int, Channels> argmax[kRowBins];
          Pack<decltype(stored), Channels> gradient[kRowBins];
#pragma unroll
          for (int bin = 0; bin < kRowBins; ++bin) {
            const int i = lesser(top + bin, rows.all.end - 1);
            argmax[bin] = argmaxes.read(offset(pooling.argmax, i, j));
            gradient[bin] = gradients.read(offset(pooling.pooled, i, j));
          }
#pragma unroll
          for (int bin = 0; bin < kRowBins && top + bin < rows.all.end; ++bin) {
#pragma unroll
            for (int n = 0; n < kRows * Channels; ++n) {
              if (static_cast<unsigned>(argmax[bin].values[n % Channels]) == first_pixel + n / Channels * width) {
                sums.values[n] += gradient[bin][n % Channels];
              }
            }
          }
          sums.blocks.count(sums.values, kRowBins);
        }
      }
    });
  }
};

}  // namespace roi_ops::cuda
