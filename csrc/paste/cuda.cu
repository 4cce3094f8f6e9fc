// Pasting masks on CUDA, and its gradient.
#include "core/cuda/runtime.h"
#include "core/cuda/warp.cuh"
#include "paste/plan.h"

namespace roi_ops::cuda {
namespace {

using select::kPasteThreads;

// All threads of the block call it together. It stores 16 bytes at a time, but for the ends.
template <class Out>
__device__ __forceinline__ void fill(Out* first, int count, Out value) {
  constexpr int kPack = select::kPackBytes / sizeof(Out);
  const auto thread = static_cast<int>(threadIdx.x);
  const int head = lesser(static_cast<int>(-reinterpret_cast<uintptr_t>(first) / sizeof(Out) % kPack), count);
  const int packs = (count - head) / kPack;
  Out values[kPack];
#pragma unroll
  for (Out& each : values) {
    each = value;
  }
#pragma unroll 4
  for (int pack = thread; pack < packs; pack += kPasteThreads) {
    store_pack<kPack>(first + head + pack * kPack, values);
  }
  if (thread < count - packs * kPack) {
    first[thread < head ? thread : thread + packs * kPack] = value;
  }
}

// Neighbouring rows mostly read the same two cells, which are loaded once for all of them.
template <class S, class Out, class T>
__device__ __forceinline__ void paste_column(const PasteCall& call, const S* mask, PasteAxis<T> down,
                                             PasteTaps<T> across, Range rows, Out* column) {
  const auto resized = [&](int i) {
    const S* cells = mask + clamped(i, 0, down.cells - 1) * call.masks.row;
    return across.blend([&](int j) { return load_pack<1>(cells + j * call.masks.column)[0]; });
  };
  const auto threshold = static_cast<T>(call.threshold);
  int low = INT32_MIN;
  T upper = 0;
  T lower = 0;
  Out* pixel = column + rows.begin * call.images.row;
  for (int y = rows.begin; y < rows.end; ++y, pixel += call.images.row) {
    const PasteTaps<T> taps = down.taps(y);
    if (taps.low != low) {
      low = taps.low;
      upper = resized(low);
      lower = resized(low + 1);
    }
    *pixel = pasted_value<Out, S>(taps.blend([&](int i) { return i == low ? upper : lower; }), threshold);
  }
}

// Most of an image lies outside the box. So a block clears its tile, and then writes the box's part again, in L2.
template <class S, class Out, class T = Compute<S>>
__global__ __launch_bounds__(kPasteThreads) void paste_tiles(const __grid_constant__ PasteCall call,
                                                             PasteTiling tiling) {
  __shared__ PasteBox<T> box;
  const auto per_plane = static_cast<unsigned>(tiling.per_plane());
  const unsigned plane = blockIdx.x / per_plane;
  const unsigned index = blockIdx.x % per_plane;
  const auto row = static_cast<int>(plane / call.channels);
  const auto channel = static_cast<int>(plane % call.channels);
  const PerAxis<Range> tile = tiling.pixels(call.image_size, static_cast<int>(index / tiling.tiles.x),
                                            static_cast<int>(index % tiling.tiles.x));
  Out* image = call.images.at<Out>(row, channel, 0, 0);
  const auto fill_tile = [&](T value) {
    fill(image + tile.y.begin * call.images.row + tile.x.begin, tile.y.size() * tile.x.size(),
         pasted_value<Out, S>(value, static_cast<T>(call.threshold)));
  };
  const bool is_far = is_far_from(call, row, tile.y);
  fill_tile(0);
  if (is_far) {
    return;
  }
  if (threadIdx.x == 0) {
    box = paste_box<T>(call, row);
  }
  __syncthreads();
  if (ROI_OPS_RARELY(!box.finite)) {
    fill_tile(NAN);
  }
  const PerAxis<Range> own = {tile.y & box.axes.y.pixels, tile.x & box.axes.x.pixels};
  if (own.y.empty() || own.x.empty()) {
    return;
  }

  // Threads run across the columns, and those that are left over share out the rows.
  const int width = lesser(ceil_div(own.x.size(), kWarp) * kWarp, kPasteThreads);
  const int ways = kPasteThreads / width;
  const int way = static_cast<int>(threadIdx.x) / width;
  const int share = ceil_div(own.y.size(), ways);
  const Range rows = own.y & Range{own.y.begin + way * share, own.y.begin + (way + 1) * share};
  const S* mask = call.masks.at<const S>(row, channel, 0, 0);
  for (int x = own.x.begin + static_cast<int>(threadIdx.x) % width; x < own.x.end; x += width) {
    paste_column<S>(call, mask, box.axes.y, box.axes.x.taps(x), rows, image + x);
  }
}

// A block owns a piece of one row of a mask, on one tile of the image. Its threads sum down the columns of the tile,
// and then each gathers the sums that its cell gave weight to. The sums grow with the box, so they are float64.
template <class S, class T = Compute<S>>
__global__ __launch_bounds__(kPasteThreads) void gather_masks(const __grid_constant__ PasteCall call,
                                                              PasteTiling tiling, double* of_tiles) {
  __shared__ double sums[kPasteThreads];
  const auto thread = static_cast<int>(threadIdx.x);
  const unsigned plane = blockIdx.x / call.mask_size.y;
  const auto i = static_cast<int>(blockIdx.x % call.mask_size.y);
  const int first = static_cast<int>(blockIdx.y) * kPasteThreads;
  const int j = first + thread;
  const auto row = static_cast<int>(plane / call.channels);
  const auto channel = static_cast<int>(plane % call.channels);
  PerAxis<PasteAxis<T>> axes = paste_box<T>(call, row).axes;
  if (of_tiles != nullptr) {
    const auto index = static_cast<int>(blockIdx.z);
    const PerAxis<Range> tile = tiling.pixels(call.image_size, index / tiling.tiles.x, index % tiling.tiles.x);
    axes.y.pixels = axes.y.cut_to_pixels(tile.y.begin, tile.y.end);
    axes.x.pixels = axes.x.cut_to_pixels(tile.x.begin, tile.x.end);
  }
  const Range rows = axes.y.pixels_reading({i, i + 1});
  const Range own = j < call.mask_size.x ? axes.x.pixels_reading({j, j + 1}) : Range{0, 0};
  const Range columns = axes.x.pixels_reading({first, lesser(first + kPasteThreads, call.mask_size.x)});
  double total = 0;
  for (int left = columns.begin; left < columns.end && !rows.empty(); left += kPasteThreads) {
    const S* column = call.images.at<const S>(row, channel, 0, lesser(left + thread, columns.end - 1));
    double sum = 0;
#pragma unroll 8
    for (int y = rows.begin; y < rows.end; ++y) {
      const T weight = axes.y.taps(y).weight_on(i);
      const T value = load_pack<1>(column + y * call.images.row)[0];
      sum += weight != 0 ? weight * value : 0;
    }
    sums[thread] = sum;
    __syncthreads();
    for (int x = greater(own.begin, left); x < lesser(own.end, left + kPasteThreads); ++x) {
      const T weight = axes.x.taps(x).weight_on(j);
      total += weight != 0 ? weight * sums[x - left] : 0;
    }
    __syncthreads();
  }
  const int64_t cell = int64_t{blockIdx.x} * call.mask_size.x + j;
  if (j < call.mask_size.x && of_tiles != nullptr) {
    of_tiles[cell * gridDim.z + blockIdx.z] = total;
  } else if (j < call.mask_size.x) {
    static_cast<S*>(call.masks.data)[cell] = static_cast<S>(static_cast<T>(total));
  }
}

// A warp adds the sums of all tiles for one cell.
template <class S>
__global__ __launch_bounds__(kWarp) void add_tiles(const double* of_tiles, int tiles, S* masks) {
  double total = 0;
  for (int tile = lane_id(); tile < tiles; tile += kWarp) {
    total += of_tiles[int64_t{blockIdx.x} * tiles + tile];
  }
  sum_across_lanes<1, kWarp>(&total);
  if (lane_id() == 0) {
    masks[blockIdx.x] = static_cast<S>(static_cast<Compute<S>>(total));
  }
}

}  // namespace

void paste(const PasteCall& call, const select::PastePlan& plan, c10::ScalarType dtype) {
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    auto* kernel = call.has_threshold ? paste_tiles<S, bool> : paste_tiles<S, S>;
    launch_kernel(kernel, grid_of(call.planes() * plan.tiling.per_plane()), kPasteThreads, 0, call, plan.tiling);
  });
}

void paste_backward(const PasteCall& call, const select::CudaPasteBackwardPlan& plan, c10::ScalarType dtype) {
  const auto tiles = static_cast<int>(plan.tiling.per_plane());
  const int64_t cells = call.planes() * call.mask_size.y * call.mask_size.x;
  const Memory memory = tiles > 1 ? allocate(cells * tiles * int64_t{sizeof(double)}) : Memory();
  auto* of_tiles = static_cast<double*>(memory.get());
  const dim3 grid(grid_of(call.planes() * call.mask_size.y), ceil_div(call.mask_size.x, kPasteThreads), tiles);
  with_float_type(dtype, [&](auto stored) {
    using S = decltype(stored);
    launch_kernel(gather_masks<S>, grid, kPasteThreads, 0, call, plan.tiling, of_tiles);
    if (tiles > 1) {
      launch_kernel(add_tiles<S>, grid_of(cells), kWarp, 0, of_tiles, tiles, static_cast<S*>(call.masks.data));
    }
  });
}

}  // namespace roi_ops::cuda
