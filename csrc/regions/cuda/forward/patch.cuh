// What one block of the forward engine does: a patch of one box's bins, for a slice of channels.
#pragma once

#include "regions/cuda/forward/direct_bins.cuh"
#include "regions/geometry/bin_taps.h"
#include "regions/plan/forward.h"

namespace roi_ops::cuda {

using select::ForwardTiling;

struct Patch {
  int row;
  int offset_class;
  PerAxis<Range> bins;
  Range channels;
};

__device__ inline Range piece(int index, int width, int end) {
  return {index * width, index * width + lesser(width, end - index * width)};
}

__device__ inline Patch patch_of_block(const Pooling& pooling, const ForwardTiling& tiling) {
  unsigned index = blockIdx.x;
  const auto next_digit = [&index](unsigned base) {
    if (base == 1) {
      return 0;
    }
    const unsigned digit = index % base;
    index /= base;
    return static_cast<int>(digit);
  };
  Patch patch;
  patch.bins.x = piece(next_digit(tiling.patches.x), tiling.patch.x, pooling.sampling.bins.x);
  patch.bins.y = piece(next_digit(tiling.patches.y), tiling.patch.y, pooling.sampling.bins.y);
  patch.row = next_digit(pooling.boxes.count);
  patch.offset_class = next_digit(pooling.deformation.classes);
  const int class_channels = pooling.class_channels();
  const Range slice = piece(static_cast<int>(index), tiling.slice_width, class_channels);
  patch.channels = {patch.offset_class * class_channels + slice.begin, patch.offset_class * class_channels + slice.end};
  return patch;
}

// In shared memory. Its taps hold offsets into an image in place of pixels.
template <class T>
struct TapTable {
  BlockBox<T>* source;
  TapList<T>* lists;
  Tap<T>* taps;
  int capacity;

  __device__ Taps<T> operator[](int list) const { return {lists[list], taps + list * capacity}; }

  // Returns whether a list of this thread's did not fit.
  template <bool Upright>
  __device__ bool fill(const Pooling& pooling, const Patch& patch) const {
    const int columns = patch.bins.x.size();
    const PerAxis<int> counts = list_counts(pooling, {patch.bins.y.size(), columns});
    bool overflows = false;
    for (int list = threadIdx.x; list < counts.y + counts.x; list += blockDim.x) {
      const Box<T> box = decode_box<T>(pooling, patch.row);
      if (list == 0) {
        source->box.map = box.map;
        source->box.image = box.image;
      }
      const Dim dim = list < counts.y ? Dim::Y : Dim::X;
      const int k = dim == Dim::Y ? list : list - counts.y;
      const int i = patch.bins.y.begin + (pooling.is(BinKind::Deformable) ? k / columns : k);
      const int j = patch.bins.x.begin + (pooling.is(BinKind::Deformable) ? k % columns : k);
      const Map& map = pooling.maps[box.map];
      Tap<T>* own = taps + list * capacity;
      const TapList<T> written = write_bin_taps<Upright>(pooling, box, patch.offset_class, i, j, dim, own, capacity);
      lists[list] = written;
      overflows = overflows || written.count > capacity;
      for (int tap = 0; !overflows && tap < written.count; ++tap) {
        own[tap].pixel *= static_cast<int>(dim == Dim::Y ? map.pixels.row : map.pixels.column);
      }
    }
    return overflows;
  }
};

struct ThreadCoord {
  int segment;
  int column;
  int vector;
};

__device__ inline ThreadCoord thread_coord(const ForwardTiling& tiling) {
  const unsigned index = threadIdx.x;
  const unsigned inner = tiling.channels_fastest ? tiling.vectors : tiling.segments * tiling.patch.x;
  const unsigned bin = tiling.channels_fastest ? index / inner : index % inner;
  const unsigned vector = tiling.channels_fastest ? index % inner : index / inner;
  const unsigned segment = bin / tiling.patch.x;
  return {static_cast<int>(segment), static_cast<int>(bin - segment * tiling.patch.x), static_cast<int>(vector)};
}

// A block's results in shared memory, as [channel of a vector][vector][bin]. An odd pitch avoids conflicts of the
// banks.
template <class Value, int Channels>
struct Staging {
  Value* values;
  int vectors;
  int pitch;

  template <class T>
  __device__ void put(int vector, int bin, const T* results) const {
#pragma unroll
    for (int k = 0; k < Channels; ++k) {
      values[(k * vectors + vector) * pitch + bin] = static_cast<Value>(results[k]);
    }
  }

  // All threads write together, with neighbouring bins in neighbouring lanes.
  __device__ void write(const Strided& tensor, const Patch& patch) const {
    const unsigned columns = patch.bins.x.size();
    const unsigned bins = patch.bins.y.size() * columns;
    const unsigned span = lesser(bins, blockDim.x);
    const unsigned teams = blockDim.x / span;
    const unsigned team = threadIdx.x / span;
    for (unsigned bin = threadIdx.x - team * span; bin < bins && team < teams; bin += span) {
      Value* result = tensor.at<Value>(patch.row, patch.channels.begin + team * Channels,
                                       patch.bins.y.begin + bin / columns, patch.bins.x.begin + bin % columns);
      const Value* staged = values + team * pitch + bin;
#pragma unroll 2
      for (unsigned vector = team; static_cast<int>(vector * Channels) < patch.channels.size(); vector += teams) {
#pragma unroll
        for (int k = 0; k < Channels; ++k) {
          const int place = k * vectors * pitch;
          __stcg(reinterpret_cast<Word<sizeof(Value)>*>(result + k * tensor.channel),
                 reinterpret_cast<const Word<sizeof(Value)>&>(staged[place]));
        }
        result += tensor.channel * teams * Channels;
        staged += teams * pitch;
      }
    }
  }
};

template <class Bin>
struct BlockMemory {
  TapTable<typename Bin::T> table;
  Staging<Pooled<typename Bin::Reader::Stored>, Bin::kChannels> staged;
  Staging<int, Bin::kChannels> staged_argmax;
};

// `count` of the thread's channels exist.
template <class Bin, class Value, class T>
__device__ __forceinline__ void write_channels(const ForwardTiling& tiling, Value* result, int64_t stride, int count,
                                               const T* values) {
  if constexpr (Bin::Reader::kPacked) {
    store_pack<Bin::kChannels>(result, values);
  } else {
#pragma unroll
    for (int k = 0; k < Bin::kChannels; ++k) {
      if (k < count) {
        result[stride * k * tiling.channel_step] = static_cast<Value>(values[k]);
      }
    }
  }
}

// One thread's bins, for its channels from `channel` on.
// Uniform: all bins of a column have the same column taps and read the same channels.
template <class Bin, bool Uniform, class T = typename Bin::T, class S = typename Bin::Reader::Stored>
__device__ __forceinline__ void pool_segment(const Pooling& pooling, const ForwardTiling& tiling, const Patch& patch,
                                             const BlockMemory<Bin>& memory, ThreadCoord coord, int channel) {
  constexpr bool kMayBeWide = sizeof(S) == 2 && std::is_same_v<Bin, RotatedAverageBin<typename Bin::Reader>>;
  const TapTable<T>& table = memory.table;
  const int rows = patch.bins.y.size();
  const int columns = patch.bins.x.size();
  const int left = patch.channels.end - channel;
  const int count = Bin::Reader::kPacked || tiling.channel_step == 1 ? left : ceil_div(left, tiling.channel_step);
  const int j = patch.bins.x.begin + coord.column;
  const Strided& map = pooling.maps[table.source->box.map].pixels;
  const int planes = Uniform ? 1 : pooling.planes();
  const auto reader_of = [&](int plane) {
    return typename Bin::Reader(map.at<const S>(table.source->box.image, channel * planes + plane, 0, 0),
                                tiling.channel_step * map.channel * planes, count);
  };
  const Range segment =
      Range{coord.segment * tiling.segment_length, (coord.segment + 1) * tiling.segment_length} & Range{0, rows};
  const bool per_bin = !Uniform && pooling.is(BinKind::Deformable);
  typename Bin::Reader reader = reader_of(0);
  Taps<T> x = Bin::kTabulated ? table[rows + coord.column] : Taps<T>{};
  int64_t offset = pooling.pooled.offset(patch.row, channel, patch.bins.y.begin + segment.begin, j);
  Bin bin;

#pragma unroll 1
  for (int row = segment.begin; row < segment.end; ++row, offset += pooling.pooled.row) {
    const int i = patch.bins.y.begin + row;
    const int own = row * columns + coord.column;
    if constexpr (!Uniform) {
      if (per_bin || planes > 1) {
        reader = reader_of(plane_of_bin(pooling.sampling, i, j));
        x = table[per_bin ? rows * columns + own : rows + coord.column];
        bin.forget_rows();
      }
    }
    if constexpr (Bin::kHasArgmax) {
      if (pooling.sampling.reduction == Reduction::GivenArgmax) {
        bin.load_argmax(pooling.argmax.at<const int>(patch.row, channel, i, j),
                        tiling.channel_step * pooling.argmax.channel, count);
      }
    }
    if constexpr (Bin::kTabulated) {
      bin.pool(reader, table[per_bin ? own : row], x);
    } else {
      bin.pool(reader, pooling, *table.source, {i, j, own});
    }

    if (Bin::Reader::kPacked && tiling.staged) {
      memory.staged.put(coord.vector, own, bin.values);
    } else if (kMayBeWide && pooling.wide_pooled) {
      write_channels<Bin>(tiling, static_cast<T*>(pooling.pooled.data) + offset, pooling.pooled.channel, count,
                          bin.values);
    } else {
      write_channels<Bin>(tiling, static_cast<Pooled<S>*>(pooling.pooled.data) + offset, pooling.pooled.channel, count,
                          bin.values);
    }
    if constexpr (Bin::kHasArgmax) {
      if (Bin::Reader::kPacked && tiling.stages_argmax) {
        memory.staged_argmax.put(coord.vector, own, bin.argmax);
      } else if (pooling.writes_argmax()) {
        write_channels<Bin>(tiling, pooling.argmax.at<int>(patch.row, channel, i, j), pooling.argmax.channel, count,
                            bin.argmax);
      }
    }
  }
}

}  // namespace roi_ops::cuda
