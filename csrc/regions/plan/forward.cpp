#include <c10/util/ArrayRef.h>

#include <algorithm>

#include "regions/engines.h"
#include "regions/geometry/bin_taps.h"

namespace roi_ops::select {
namespace {

constexpr int kEnoughForwardBlocks = 8;  // for each multiprocessor
// With these, a block stays under the 48 KB of shared memory that every GPU gives without being asked.
constexpr int kTapTableBytes = 16 << 10;
constexpr int kStagingBytes = 28 << 10;
constexpr int kMaxPatchRows = 32;  // which leaves room in the table for about 30 taps in each list
constexpr int kShortTapList = 8;   // with lists this short, the table holds twice as many deformable bins
// In contiguous maps a column of bins is cut into this many segments, so that its rows are loaded side by side. That
// hides more latency than one long segment would save by reusing rows.
constexpr int kStridedSegments = 4;
// A thread pools up to this many vectors of channels in turn. They share its taps, but leave fewer threads to run.
constexpr int kMaxChannelRounds = 4;
// A block that transposes its output takes half the channels if a row has more bins, so that it still writes whole
// rows.
constexpr int kLongStagedRow = 8;

// The samples of a rotated bin are tabulated up to this many, which one float32 sum can add without drift.
constexpr int kMaxTabulatedSamples = 64;
template <class T>
constexpr int kSampleBytes = 4 * (sizeof(int) + sizeof(T));

// `large_bins` gives each bin a whole block, which takes a few microseconds even if the bin turns out small. So the map
// must have this many pixels for each bin of a box, and a thread for each bin and vector must leave the device idle,
// with at most kMaxLargeBinVectors for each multiprocessor.
constexpr int64_t kMinLargeBinPixels = 1024;
constexpr int kMaxLargeBinVectors = 64;
// It also serves boxes of very few bins, up to kFewBinsInAll for each multiprocessor. In contiguous maps the usual
// kernel puts neighbouring threads on neighbouring bins, so their loads would not coalesce.
constexpr int kFewBinsOfBox = 4;
constexpr int kFewBinsInAll = 16;
// With fewer blocks than multiprocessors, a bin is split among several, each with at least this many pixels.
constexpr int kMinSplitPixels = 16384;

// `shared_planes` pays only within these limits.
constexpr int kMaxSharedPlaneImages = 64;                      // since every block looks at the boxes of all images
constexpr int kMinSharedPlaneChannels = kStridedChannels / 2;  // or most of what a block copies is padding
constexpr int kPixelsCopiedPerBin = 64;  // copying this many takes as long as gathering one bin from global memory

// `along_rows` takes a second launch, which pays from this many elements of the result on, in slices of some channels.
constexpr int64_t kMinRowElements = 1 << 21;
constexpr int kMinRowSlice = 16;
constexpr int kMaxRowSlice = 64;
constexpr int kEnoughRowBlocks = 15;  // for each multiprocessor
// It reads all columns of a box, so a channels_last copy is faster for the large boxes on a single map. That changes
// where the result has long rows and is this many times the size of the map, since that kernel has to transpose it.
constexpr int kMinRowResultRatio = 8;
// Its loads in flight need the L1 cache, which is what shared memory leaves. So its tables are small.
constexpr int kBoxTapTableBytes = 4 << 10;
constexpr int kRowTapTableBytes = 12 << 10;
constexpr int kMaxBoxTapGroups = 128;

// `shared_max` copies all pixels of the map, which pays up to this many for each bin of the result.
constexpr int kMaxPixelsForSharedBin = 4;

// A table holds 32-bit offsets from the first pixel of a channel.
bool offsets_fit_table(const Pooling& pooling) {
  return std::all_of(pooling.maps, pooling.maps + pooling.map_count, [&](const Map& map) {
    return map.pixels.offset(0, 0, map.size.y, map.size.x) <= std::numeric_limits<int>::max();
  });
}

// The most taps that a bin has along one axis. For an adaptive grid, that assumes boxes of up to 1.5 times the map.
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
void tile_channels(const Pooling& pooling, int element_size, int enough_blocks, CudaForwardPlan& plan) {
  const bool packed = plan.reads.loads == Loads::Packed;
  const int width = packed ? pack_channels(element_size) : plan.reads.loads == Loads::Strided ? kStridedChannels : 1;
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
    const int64_t affordable = int64_t{pooling.boxes.count} * needed_rounds / enough_blocks;
    rounds = even_piece(needed_rounds, static_cast<int>(std::min<int64_t>(affordable, kMaxChannelRounds)));
  }
  tiling.slice_width = rounds * tiling.vectors * width;
  tiling.slices = ceil_div(pooling.class_channels(), tiling.slice_width);
  // Scalar loads from channels_last are coalesced if neighbouring threads take neighbouring channels.
  const bool alternating = tiling.channels_fastest && !packed;
  tiling.vector_step = alternating ? 1 : width;
  tiling.channel_step = alternating ? tiling.vectors : 1;
}

// Gives a block as many rows of bins as its shared memory allows, and shares them out among its threads.
template <class T>
void tile_rows(const Pooling& pooling, int element_size, int enough_blocks, ForwardTiling& tiling) {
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
  // A small call gets short patches, so that it still has enough blocks.
  const int64_t block_rows = int64_t{pooling.boxes.count} * tiling.patches.x * tiling.slices * rows;
  max_rows = std::min(max_rows, std::max<int64_t>(max_segments, block_rows / enough_blocks));
  tiling.patch.y = even_piece(rows, static_cast<int>(max_rows));
  tiling.patches.y = ceil_div(rows, tiling.patch.y);
  tiling.segment_length = ceil_div(tiling.patch.y, max_segments);
  tiling.segments = ceil_div(tiling.patch.y, tiling.segment_length);
}

// Lays out the table of taps, and returns the bytes of shared memory up to its end.
template <class T>
int place_table(const Pooling& pooling, bool has_table, ForwardTiling& tiling, int bytes = kTapTableBytes) {
  constexpr int kTapBytes = sizeof(Tap<T>);
  const PerAxis<int> counts = list_counts(pooling, tiling.patch);
  const int lists = has_table ? counts.y + counts.x : 0;
  const int wanted = std::min(wanted_taps(pooling), bytes / kTapBytes / (counts.y + counts.x) - 1);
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
void tile_patches(const Pooling& pooling, int element_size, const CudaFacts& device, CudaForwardPlan& plan) {
  ForwardTiling& tiling = plan.tiling;
  tile_channels(pooling, element_size, device.to_fill(kEnoughForwardBlocks), plan);
  tile_rows<T>(pooling, element_size, device.to_fill(kEnoughForwardBlocks), tiling);
  tiling.staging_offset = plan.kernel == ForwardKernel::Rotated
                              ? place_sample_table<T>(pooling, tiling)
                              : place_table<T>(pooling, plan.kernel != ForwardKernel::PixelMax, tiling);
  const int staged = tiling.staged ? tiling.slice_width * (tiling.patch.y * tiling.patch.x + 1) : 0;
  tiling.staged_argmax_offset = tiling.staging_offset + staged * element_size;
  plan.shared_bytes = tiling.staged_argmax_offset + (tiling.stages_argmax ? staged * int{sizeof(int)} : 0);
  plan.threads = ceil_div(tiling.segments * tiling.patch.x * tiling.vectors, kWarp) * kWarp;
  plan.blocks = patch_blocks(pooling, tiling);
}

bool may_have_large_bins(const Pooling& pooling, const CudaFacts& device) {
  const Sampling& sampling = pooling.sampling;
  const PerAxis<int> sides = largest_sides(pooling);
  const bool adaptive =
      pooling.is(BinKind::Volume) ? sampling.volume.x.ratio == 0 : sampling.ratio.y * sampling.ratio.x == 0;
  const int64_t bins = pooling.boxes.count * pooling.bin_count();
  const bool few_threads = bins * ceil_div(pooling.channels, kStridedChannels) <= device.to_fill(kMaxLargeBinVectors);
  const bool few_bins = pooling.bin_count() <= kFewBinsOfBox && bins <= device.to_fill(kFewBinsInAll);
  return adaptive && int64_t{sides.y} * sides.x >= kMinLargeBinPixels * pooling.bin_count() &&
         (few_threads || few_bins);
}

void tile_large_bins(const Pooling& pooling, int element_size, const CudaFacts& device, CudaForwardPlan& plan) {
  ForwardTiling& tiling = plan.tiling;
  const int needed_vectors = ceil_div(pooling.class_channels(), kStridedChannels);
  tiling.channels_fastest = pooling.maps[0].pixels.channel == 1 && pooling.planes() == 1;
  // Neighbouring threads must load whole sectors: of channels, or else of a row.
  const int least_vectors = tiling.channels_fastest ? power_of_two_from(needed_vectors, kMinChannelsLast) : 1;
  const int64_t tasks = pooling.boxes.count * pooling.bin_count() * needed_vectors * pooling.deformation.classes;
  const int lanes = std::max(power_of_two_from(device.resident_threads() / tasks, kMaxLargeBinThreads / least_vectors),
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
      static_cast<int>(std::max<int64_t>(std::min<int64_t>(device.multiprocessors / plan.blocks, most_splits), 1));
}

// A block takes all bins of a box, so that it writes one run of the result. A lane takes a column of them.
bool can_pool_along_rows(const Pooling& pooling, int element_size) {
  const PerAxis<int> bins = pooling.sampling.bins;
  const auto has_rows = [](const Map& map) { return map.pixels.column == 1; };
  return pooling.is(BinKind::Upright) && pooling.averages() && pooling.planes() == 1 &&
         (element_size == 2 || element_size == 4) && std::max(bins.y, bins.x) <= kWarp &&
         std::all_of(pooling.maps, pooling.maps + pooling.map_count, has_rows) && offsets_fit_table(pooling) &&
         has_dense_planes(pooling.pooled, bins) && pooling.pooled.channel == pooling.bin_count() &&
         pooling.channels * pooling.bin_count() <= std::numeric_limits<int>::max();
}

bool rows_pay(const Pooling& pooling) {
  const bool dear_transpose = pooling.sampling.bins.x > kLongStagedRow &&
                              pooling.pooled_elements() >= kMinRowResultRatio * pooling.map_elements();
  const bool copy_wins = pooling.map_count == 1 && copy_pays(pooling) && !dear_transpose;
  return pooling.channels >= kMinRowSlice && pooling.pooled_elements() >= kMinRowElements && !copy_wins;
}

void tile_along_rows(const Pooling& pooling, const CudaFacts& device, CudaForwardPlan& plan) {
  ForwardTiling& tiling = plan.tiling;
  tiling.patch = pooling.sampling.bins;
  tiling.patches = {1, 1};
  const int64_t affordable = int64_t{pooling.boxes.count} * pooling.channels / device.to_fill(kEnoughRowBlocks);
  tiling.slice_width =
      even_piece(pooling.channels, static_cast<int>(std::clamp<int64_t>(affordable, kMinRowSlice, kMaxRowSlice)));
  tiling.slices = ceil_div(pooling.channels, tiling.slice_width);
  plan.box_tiling = tiling;
  plan.box_tiling.staging_offset = place_table<float>(pooling, /*has_table=*/true, plan.box_tiling, kBoxTapTableBytes);
  tiling.staging_offset = place_table<float>(pooling, /*has_table=*/true, tiling, kRowTapTableBytes);
  const int lists = ceil_div(tiling.patch.y, kRowsAtOnce) * kRowsAtOnce + tiling.patch.x;
  plan.box_tap_groups = std::min(lists * ceil_div(wanted_taps(pooling), kGroupTaps) + 1, kMaxBoxTapGroups);
  plan.shared_bytes =
      std::max(tiling.staging_offset, kRowThreads / kWarp * kRowSumsBytes + plan.box_tap_groups * kTapGroupBytes);
  plan.threads = kRowThreads;
  plan.blocks = grid_of(int64_t{pooling.boxes.count} * (tiling.slices + 1));
}

int64_t shared_plane_bytes(const Pooling& pooling, int element_size) {
  return int64_t{pooling.maps[0].size.y} * pooling.maps[0].size.x * kStridedChannels * element_size;
}

bool can_share_max(const Pooling& pooling, int element_size, const CudaFacts& device) {
  const Map& map = pooling.maps[0];
  return pooling.is(BinKind::Pixels) && pooling.sampling.reduction == Reduction::Max && pooling.images > 0 &&
         (element_size == 2 || element_size == 4) && has_dense_planes(map.pixels, map.size) &&
         has_dense_planes(pooling.pooled, pooling.sampling.bins) &&
         (!pooling.has_argmax() || has_same_strides(pooling.pooled, pooling.argmax)) &&
         pooling.bin_count() * kSharedMaxBoxes < 1 << 20 &&
         shared_plane_bytes(pooling, element_size) <= device.max_shared_bytes - kSharedMaxListBytes;
}

ForwardKernel choose_kernel(const Pooling& pooling, int element_size, const CudaFacts& device, Choices& choices) {
  const Map& map = pooling.maps[0];
  const bool planes_fit = pooling.planes() > 1 && has_dense_planes(map.pixels, map.size) &&
                          shared_plane_bytes(pooling, element_size) <= device.max_shared_bytes && pooling.images > 0;
  const bool planes_pay = pooling.images <= kMaxSharedPlaneImages &&
                          pooling.class_channels() >= kMinSharedPlaneChannels &&
                          pooling.map_elements() <= kPixelsCopiedPerBin * pooling.pooled_elements();
  const bool max_planes_pay = pooling.images <= kMaxSharedPlaneImages &&
                              pooling.map_elements() <= kMaxPixelsForSharedBin * pooling.pooled_elements() &&
                              int64_t{pooling.images} * pooling.channels >= device.to_fill(kStridedChannels * 3 / 4);
  const char* const in_shared_memory = "contiguous position-sensitive planes fit in shared memory";
  const bool pixels = pooling.is(BinKind::Pixels);
  const bool upright = pooling.is(BinKind::Upright);
  const bool separable_average = pooling.averages() && !pooling.is(BinKind::Rotated);
  return choices.pick<ForwardKernel>({
      {ForwardKernel::SharedPlanes, "shared_planes", planes_fit && !pixels, planes_pay, in_shared_memory},
      {ForwardKernel::SharedPixelPlanes, "shared_pixel_planes", planes_fit && pixels, planes_pay, in_shared_memory},
      {ForwardKernel::SharedMax, "shared_max", can_share_max(pooling, element_size, device), max_planes_pay,
       "many contiguous planes fit in shared memory"},
      {ForwardKernel::LargeBins, "large_bins", separable_average && pooling.images > 0,
       may_have_large_bins(pooling, device), "there are few bins, and they may be large"},
      {ForwardKernel::AlongRows, "along_rows", can_pool_along_rows(pooling, element_size), rows_pay(pooling),
       "the maps are contiguous, and the boxes small or few on them"},
      {ForwardKernel::Average, "average", separable_average && upright && pooling.planes() == 1},
      {ForwardKernel::GeneralAverage, "general_average", separable_average},
      {ForwardKernel::Max, "max", !pooling.averages() && upright},
      {ForwardKernel::PixelMax, "pixel_max", !pooling.averages() && pixels},
      {ForwardKernel::Rotated, "rotated", pooling.is(BinKind::Rotated)},
  });
}

}  // namespace

CudaForwardPlan cuda_forward(const Pooling& call, c10::ScalarType dtype, const CudaFacts& device, Choices& choices) {
  const int size = element_size(dtype);
  const bool planes_are_copied = copies_planes_to_read(call, choices);
  CudaForwardPlan plan = {{}, {{planes_are_copied}}};
  const Pooling pooling = after_copies(call, plan.reads);
  plan.kernel = choose_kernel(pooling, size, device, choices);
  if (plan.kernel == ForwardKernel::SharedPlanes || plan.kernel == ForwardKernel::SharedPixelPlanes ||
      plan.kernel == ForwardKernel::SharedMax) {
    plan.tiling.slices = ceil_div(pooling.class_channels(), kStridedChannels);
    plan.blocks = grid_of(int64_t{plan.tiling.slices} * pooling.sections() * pooling.images);
    const bool is_max = plan.kernel == ForwardKernel::SharedMax;
    plan.threads = is_max ? kSharedMaxThreads : kForwardThreads;
    plan.max_shared_bytes = device.max_shared_bytes - (is_max ? kSharedMaxListBytes : 0);
    plan.shared_bytes = static_cast<int>(shared_plane_bytes(pooling, size));
  } else if (plan.kernel == ForwardKernel::AlongRows) {
    tile_along_rows(pooling, device, plan);
  } else if (plan.kernel == ForwardKernel::LargeBins) {
    tile_large_bins(pooling, size, device, plan);
  } else {
    plan.reads = choose_loads(pooling, size, /*has_packed=*/true, plan.kernel == ForwardKernel::Average, choices);
    plan.reads.copies[0] = plan.reads.copies[0] || planes_are_copied;
    const Pooling copied = after_copies(call, plan.reads);
    dtype == c10::kDouble ? tile_patches<double>(copied, size, device, plan)
                          : tile_patches<float>(copied, pooled_size(size), device, plan);
  }
  return plan;
}

}  // namespace roi_ops::select
