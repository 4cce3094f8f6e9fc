#include "regions/plan/forward.h"

#include <c10/util/ArrayRef.h>

#include <algorithm>

#include "regions/geometry/bin_taps.h"
#include "regions/plan/tile_lists.h"

namespace roi_ops::select {
namespace {

constexpr int kEnoughForwardBlocks = 1024;  // about eight for each multiprocessor of an H100
// With these, a block stays under the 48 KB of shared memory that every GPU gives without being asked.
constexpr int kTapTableBytes = 16 << 10;
constexpr int kStagingBytes = 28 << 10;
constexpr int kMaxPatchRows = 32;  // leaves each tap list about 30 taps of the table
constexpr int kShortTapList = 8;   // lets a deformable patch hold twice the bins, for 1.15×
// Where channels lie apart, short segments load all rows of a plane at once. That hides more latency than long
// segments save by reusing rows.
constexpr int kStridedSegments = 4;
constexpr int kMaxChannelRounds = 4;  // of a thread; each spares building the taps again, but costs parallelism
constexpr int kLongStagedRow = 8;     // longer rows get half the vectors, so that a block still writes whole rows

// The samples of a rotated bin are tabulated up to this many, which one float32 sum can take.
constexpr int kMaxTabulatedSamples = 64;
template <class T>
constexpr int kSampleBytes = 4 * (sizeof(int) + sizeof(T));

// For a block a bin, which costs a few microseconds even if the bin turns out small. With more vectors of channels in
// all, a thread for each fills the device.
constexpr int64_t kMinLargeBinPixels = 1024;
constexpr int64_t kMaxLargeBinVectors = 8192;
// But in contiguous maps those threads run across a box's bins, and with so few their loads do not coalesce.
constexpr int kFewBinsOfBox = 4;
constexpr int kFewBinsInAll = 2048;
// Very few bins are split among blocks.
constexpr int kEnoughLargeBinBlocks = 128;
constexpr int kMinSplitPixels = 16384;

// For planes in shared memory.
constexpr int kMaxSharedPlaneImages = 64;                      // every block looks at the boxes of all images
constexpr int kMinSharedPlaneChannels = kStridedChannels / 2;  // or most of what a block copies is padding
constexpr int kPixelsCopiedPerBin = 64;                        // take as long as gathering one bin from global memory

// A table holds 32-bit offsets from the first pixel of a channel.
bool offsets_fit_table(const Pooling& pooling) {
  return std::all_of(pooling.maps, pooling.maps + pooling.map_count, [&](const Map& map) {
    return map.pixels.offset(0, 0, map.size.y, map.size.x) <= std::numeric_limits<int>::max();
  });
}

// The taps that a list needs, if adaptive boxes overhang the maps by little.
int wanted_taps(const Pooling& pooling) {
  const Sampling& sampling = pooling.sampling;
  const auto of_axis = [&](int size, int bins, int ratio) -> int64_t {
    return ratio > 0 ? 2 * ratio : (size * 3 / 2 / bins + 4) * (pooling.averages() ? 1 : 2);
  };
  const auto of_volume = [&](const VolumeAxis& axis) { return of_axis(axis.size, axis.bins, axis.ratio); };
  int64_t taps = 0;
  for (const Map& map : c10::ArrayRef(pooling.maps, pooling.map_count)) {
    const int64_t rows = pooling.is(BinKind::Volume) ? of_volume(sampling.volume.z) * (of_volume(sampling.volume.y) + 1)
                                                     : of_axis(map.size.y, sampling.bins.y, sampling.ratio.y);
    taps = std::max({taps, rows, of_axis(map.size.x, sampling.bins.x, sampling.ratio.x)});
  }
  return static_cast<int>(std::min<int64_t>(taps, kTapTableBytes));
}

// Shares out a block's columns and channels among its threads.
void tile_channels(const Pooling& pooling, int element_size, CudaForwardPlan& plan) {
  const bool packed = plan.loads == Loads::Packed;
  const int width = packed ? pack_channels(element_size) : plan.loads == Loads::Strided ? kStridedChannels : 1;
  const PerAxis<int> bins = pooling.sampling.bins;
  const int needed_vectors = ceil_div(pooling.class_channels(), width);
  ForwardTiling& tiling = plan.tiling;
  tiling.channels_fastest = plan.reads.channels_last;
  tiling.stages_argmax = packed && pooling.writes_argmax() && !holds_packs(pooling.argmax, width, sizeof(int));
  tiling.staged = tiling.stages_argmax || (packed && !holds_packs(pooling.pooled, width, element_size));
  const int max_vectors = tiling.staged && bins.x > kLongStagedRow ? kWarp / 2 : kWarp;
  tiling.vectors = tiling.channels_fastest ? even_piece(needed_vectors, max_vectors) : 1;
  tiling.patch.x = even_piece(bins.x, std::min(kForwardThreads / tiling.vectors, kWarp));
  tiling.patches.x = ceil_div(bins.x, tiling.patch.x);
  int rounds = 1;
  if (!tiling.channels_fastest) {
    const int segments = std::min(bins.y, kStridedSegments);
    tiling.vectors = std::clamp(kForwardThreads / (tiling.patch.x * segments), 1, needed_vectors);
    const int needed_rounds = ceil_div(needed_vectors, tiling.vectors);
    const int64_t affordable = int64_t{pooling.boxes.count} * needed_rounds / kEnoughForwardBlocks;
    rounds = even_piece(needed_rounds, static_cast<int>(std::min<int64_t>(affordable, kMaxChannelRounds)));
  }
  tiling.slice_width = rounds * tiling.vectors * width;
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);
  // Scalar loads from channels_last are coalesced if neighbouring threads take neighbouring channels.
  const bool alternating = tiling.channels_fastest && !packed;
  tiling.vector_step = alternating ? 1 : width;
  tiling.channel_step = alternating ? tiling.vectors : 1;
}

template <class T>
void tile_rows(const Pooling& pooling, int element_size, ForwardTiling& tiling) {
  const int rows = pooling.sampling.bins.y;
  const int max_segments = kForwardThreads / (tiling.vectors * tiling.patch.x);
  int64_t max_rows = kMaxPatchRows;
  if (pooling.is(BinKind::Deformable)) {  // where each bin has lists of its own
    const bool doubles = wanted_taps(pooling) <= kShortTapList;
    max_rows = (doubles ? 2 : 1) * kMaxPatchRows / tiling.patch.x;
  }
  if (tiling.staged) {
    const int bin_bytes = tiling.slice_width * (element_size + (tiling.stages_argmax ? int{sizeof(int)} : 0));
    max_rows = std::min<int64_t>(max_rows, (kStagingBytes / bin_bytes - 1) / tiling.patch.x);
  }
  if (pooling.is(BinKind::Volume)) {  // whose tap lists are long
    const int lists = kTapTableBytes / int{sizeof(Tap<T>)} / (wanted_taps(pooling) + 2);
    max_rows = std::min<int64_t>(max_rows, lists - tiling.patch.x);
  }
  const int samples = pooling.sampling.ratio.y * pooling.sampling.ratio.x;
  if (pooling.is(BinKind::Rotated) && samples > 0 && samples <= kMaxTabulatedSamples) {
    max_rows = std::min<int64_t>(max_rows, kTapTableBytes / kSampleBytes<T> / samples / tiling.patch.x);
  }
  // Short patches make enough blocks out of little work.
  const int64_t block_rows = int64_t{pooling.boxes.count} * tiling.patches.x * tiling.slices * rows;
  max_rows = std::min(max_rows, std::max<int64_t>(max_segments, block_rows / kEnoughForwardBlocks));
  tiling.patch.y = even_piece(rows, static_cast<int>(max_rows));
  tiling.patches.y = ceil_div(rows, tiling.patch.y);
  tiling.segment_length = ceil_div(tiling.patch.y, max_segments);
  tiling.segments = ceil_div(tiling.patch.y, tiling.segment_length);
}

// Lays out the table of taps, and returns the bytes of shared memory up to its end.
template <class T>
int place_table(const Pooling& pooling, bool has_table, ForwardTiling& tiling) {
  constexpr int kTapBytes = sizeof(Tap<T>);
  const PerAxis<int> counts = list_counts(pooling, tiling.patch);
  const int lists = has_table ? counts.y + counts.x : 0;
  const int wanted = std::min(wanted_taps(pooling), kTapTableBytes / kTapBytes / (counts.y + counts.x) - 1);
  tiling.list_capacity = wanted > 0 && offsets_fit_table(pooling) ? wanted | 1 : 0;  // odd, to avoid bank conflicts
  tiling.taps_offset = ceil_div(lists * int{sizeof(TapList<T>)}, kTapBytes) * kTapBytes;
  return tiling.taps_offset + kTapBytes * lists * tiling.list_capacity;
}

// The same for rotated bins, whose table holds their samples.
template <class T>
int place_sample_table(const Pooling& pooling, ForwardTiling& tiling) {
  const int bin_bytes = tiling.patch.y * tiling.patch.x * kSampleBytes<T>;
  const int fixed = pooling.sampling.ratio.y * pooling.sampling.ratio.x;
  const int most = offsets_fit_table(pooling) ? std::min(kTapTableBytes / bin_bytes, kMaxTabulatedSamples) : 0;
  tiling.list_capacity = fixed == 0 ? most : fixed <= most ? fixed : 0;
  return tiling.list_capacity * bin_bytes;
}

unsigned patch_blocks(const Pooling& pooling, const ForwardTiling& tiling) {
  return grid_of(int64_t{pooling.boxes.count} * tiling.patches.y * tiling.patches.x * tiling.slices *
                 pooling.deformation.classes);
}

template <class T>
void tile_patches(const Pooling& pooling, int element_size, CudaForwardPlan& plan) {
  ForwardTiling& tiling = plan.tiling;
  tile_channels(pooling, element_size, plan);
  tile_rows<T>(pooling, element_size, tiling);
  tiling.staging_offset = plan.kernel == ForwardKernel::Rotated
                              ? place_sample_table<T>(pooling, tiling)
                              : place_table<T>(pooling, plan.kernel != ForwardKernel::PixelMax, tiling);
  const int staged = tiling.staged ? tiling.slice_width * (tiling.patch.y * tiling.patch.x + 1) : 0;
  tiling.staged_argmax_offset = tiling.staging_offset + staged * element_size;
  plan.shared_bytes = tiling.staged_argmax_offset + (tiling.stages_argmax ? staged * int{sizeof(int)} : 0);
  plan.threads = ceil_div(tiling.segments * tiling.patch.x * tiling.vectors, kWarp) * kWarp;
  plan.blocks = patch_blocks(pooling, tiling);
}

bool has_large_bins(const Pooling& pooling) {
  const Sampling& sampling = pooling.sampling;
  const PerAxis<int> sides = largest_sides(pooling);
  const bool adaptive =
      pooling.is(BinKind::Volume) ? sampling.volume.x.ratio == 0 : sampling.ratio.y * sampling.ratio.x == 0;
  const int64_t bins = pooling.boxes.count * pooling.bin_count();
  const bool few_threads = bins * ceil_div(pooling.channels, kStridedChannels) <= kMaxLargeBinVectors;
  const bool few_bins = pooling.bin_count() <= kFewBinsOfBox && bins <= kFewBinsInAll;
  return pooling.averages() && !pooling.is(BinKind::Rotated) && adaptive && pooling.images > 0 &&
         int64_t{sides.y} * sides.x >= kMinLargeBinPixels * pooling.bin_count() && (few_threads || few_bins);
}

CudaForwardPlan plan_large_bins(const Pooling& pooling, int element_size) {
  CudaForwardPlan plan = {ForwardKernel::LargeBins, Loads::Strided, "there are few bins, and they may be large"};
  ForwardTiling& tiling = plan.tiling;
  const int needed_vectors = ceil_div(pooling.class_channels(), kStridedChannels);
  tiling.channels_fastest = pooling.maps[0].pixels.channel == 1 && pooling.planes() == 1;
  // Neighbouring threads must load whole sectors: of channels, or else of a row.
  const int least_vectors = tiling.channels_fastest ? power_of_two_from(needed_vectors, kMinChannelsLast) : 1;
  const int64_t tasks = pooling.boxes.count * pooling.bin_count() * needed_vectors * pooling.deformation.classes;
  const int lanes = std::max(power_of_two_from(kResidentThreads / tasks, kMaxLargeBinThreads / least_vectors),
                             tiling.channels_fastest && least_vectors > 1 ? kWarp / least_vectors : kWarp);
  tiling.vectors = power_of_two_from(needed_vectors, std::max(least_vectors, kForwardThreads / lanes));
  tiling.vector_step = tiling.channels_fastest ? 1 : kStridedChannels;
  tiling.channel_step = tiling.channels_fastest ? tiling.vectors : 1;
  tiling.slice_width = tiling.vectors * kStridedChannels;
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);
  tiling.patch = {1, 1};
  tiling.patches = pooling.sampling.bins;
  plan.threads = lanes * tiling.vectors;
  plan.shared_bytes = plan.threads * kStridedChannels * compute_size(element_size);
  plan.blocks = patch_blocks(pooling, tiling);
  const PerAxis<int> sides = largest_sides(pooling);
  const int64_t most_splits = int64_t{sides.y} * sides.x / pooling.bin_count() / kMinSplitPixels;
  plan.splits =
      static_cast<int>(std::max<int64_t>(std::min<int64_t>(kEnoughLargeBinBlocks / plan.blocks, most_splits), 1));
  return plan;
}

ForwardKernel patch_kernel(const Pooling& pooling) {
  switch (pooling.sampling.kind) {
    case BinKind::Upright: {
      const bool shares_columns = pooling.planes() == 1;
      return !pooling.averages() ? ForwardKernel::Max
             : shares_columns    ? ForwardKernel::Average
                                 : ForwardKernel::GeneralAverage;
    }
    case BinKind::Rotated:
      return ForwardKernel::Rotated;
    case BinKind::Pixels:
      return pooling.averages() ? ForwardKernel::GeneralAverage : ForwardKernel::PixelMax;
    default:
      return ForwardKernel::GeneralAverage;
  }
}

}  // namespace

CudaForwardPlan cuda_forward(const Pooling& pooling, c10::ScalarType dtype, const CudaFacts& device) {
  const int size = element_size(dtype);
  const MapReads reads = cuda_map_reads(pooling, size);
  const Pooling copied = after_copies(pooling, reads);
  const Map& map = copied.maps[0];
  const int64_t plane_bytes = int64_t{map.size.y} * map.size.x * kStridedChannels * size;
  const bool shares_planes = pooling.planes() > 1 && map.pixels.column == 1 && map.pixels.row == map.size.x &&
                             plane_bytes <= device.max_shared_bytes && pooling.images > 0 &&
                             pooling.images <= kMaxSharedPlaneImages &&
                             pooling.class_channels() >= kMinSharedPlaneChannels &&
                             pooling.map_elements() <= kPixelsCopiedPerBin * pooling.pooled_elements();
  if (shares_planes) {
    CudaForwardPlan plan = {
        pooling.is(BinKind::Pixels) ? ForwardKernel::SharedPixelPlanes : ForwardKernel::SharedPlanes, Loads::Strided,
        "contiguous position-sensitive planes fit in shared memory", reads};
    plan.tiling.slices = ceil_div(pooling.class_channels(), kStridedChannels);
    plan.blocks = grid_of(int64_t{plan.tiling.slices} * pooling.sections() * pooling.images);
    plan.threads = kForwardThreads;
    plan.shared_bytes = static_cast<int>(plane_bytes);
    return plan;
  }
  if (has_large_bins(pooling)) {
    return plan_large_bins(pooling, size);
  }
  CudaForwardPlan plan = {patch_kernel(pooling), reads.packed ? Loads::Packed : Loads::Strided, reads.reason, reads};
  const bool one_channel = plan.kernel == ForwardKernel::Average && pooling.class_channels() == 1;
  if (one_channel) {
    plan.loads = Loads::OneChannel;
    plan.reason = "there is one channel";
  }
  dtype == c10::kDouble ? tile_patches<double>(copied, size, plan)
                        : tile_patches<float>(copied, pooled_size(size), plan);
  return plan;
}

}  // namespace roi_ops::select
