// One pooling call as plain data: all that geometry and the engines know of it.
#pragma once

#include <type_traits>

#include "core/strided.h"

namespace roi_ops {

constexpr int kMaxMaps = 16;
constexpr int kMaxBins = 4096;
constexpr int kMaxStackedBins = 1 << 16;  // depth times height, for a volume
constexpr int kMaxSamplingRatio = 1024;
constexpr int kMaxMapSide = 1 << 24;  // float32 tells pixels apart up to here

// The type of the result for a map stored as S. Bytes are uint8 or bool, which get no gradient.
template <class S>
using Pooled = std::conditional_t<sizeof(S) == 1, float, S>;

// How a box becomes samples, and what a sample near the border reads.
enum class Convention : int8_t {
  Torchvision,  // samples within a pixel of the map are clamped onto it
  MegEngine,    // the map is padded with zeros
  DeformPs,     // corners are rounded, and samples off the map are left out of the mean
  // The others say which whole pixels a bin holds.
  Pool,      // the corners are rounded, and the far one is included
  PsPool,    // the far corner is left out, and so are the last row and column of the map
  MmcvPool,  // only the edges of the bins are rounded, outwards
};

// What a bin is made of. Geometry and the choice of a kernel both branch on this.
enum class BinKind : int8_t {
  Upright,     // RoIAlign's grid of bilinear samples
  Deformable,  // the same, with each bin moved by an offset
  Rotated,     // the grid of a rotated box
  Volume,      // a 3-D grid of trilinear samples
  Pixels,      // whole pixels of equal weight, as in RoIPool
  Precise,     // whole pixels, each weighted by the integral of its bilinear tent over the bin
};

ROI_OPS_INLINE constexpr bool has_upright_samples(BinKind kind) {
  return kind <= BinKind::Deformable;
}

ROI_OPS_INLINE constexpr bool has_whole_pixels(BinKind kind) {
  return kind >= BinKind::Pixels;
}

// The columns of the box table.
enum class BoxForm : int8_t {
  Upright,  // image, x1, y1, x2, y2
  Rotated,  // image, centre x, centre y, width, height, angle
  Box3d,    // image, x1, y1, z1, x2, y2, z2
  Curves,   // image and eight points; the engines take the upright boxes that bezier.h makes of them
};

ROI_OPS_INLINE constexpr BoxForm box_form(BinKind kind) {
  return kind == BinKind::Rotated ? BoxForm::Rotated : kind == BinKind::Volume ? BoxForm::Box3d : BoxForm::Upright;
}

ROI_OPS_INLINE constexpr int box_columns(BoxForm form) {
  return form == BoxForm::Rotated ? 6 : form == BoxForm::Box3d ? 7 : form == BoxForm::Curves ? 17 : 5;
}

// A volume is pooled as a tall map, its slices one below the other, and so are its bins.
struct VolumeAxis {
  int bins;
  int ratio;
  int size;
  double scale;
};

struct Volume {
  VolumeAxis z;
  VolumeAxis y;
  VolumeAxis x;
};

enum class Reduction : int8_t {
  Average,
  Max,          // writes `argmax`
  GivenArgmax,  // reads `argmax`: the linear map that Max applied
};

struct Map {
  Strided pixels;
  PerAxis<int> size;
  PerAxis<double> scale;  // the two are equal for rotated boxes
  double smallest_side;   // of the boxes that this map is chosen for
};

struct BoxTable {
  const void* data;  // [K, columns of the form]
  int64_t row_stride;
  int64_t column_stride;
  const int64_t* levels;  // [K], or null to choose maps by box size
  int count;
  bool is_double;
};

struct Deformation {
  const void* offsets = nullptr;  // [K, 2 * classes, parts.y, parts.x], contiguous, in the compute type
  int classes = 1;
  PerAxis<int> parts = {1, 1};
  double scale = 0;
  bool in_pixels = false;  // rather than in shares of the box's sides
};

// The rule that turns boxes into bins and samples.
struct Sampling {
  BinKind kind = BinKind::Upright;
  Convention convention = Convention::Torchvision;
  Reduction reduction = Reduction::Average;
  PerAxis<int> bins = {1, 1};
  PerAxis<int> ratio = {0, 0};  // samples a bin; 0 is adaptive
  double offset = 0;
  double min_extent = 0;         // of a box on the map; -infinity lets inverted boxes through
  bool counts = false;           // a map of ones then pools to each bin's number of samples on the map
  PerAxis<int> groups = {1, 1};  // position-sensitive ones
  double radians_per_unit = 1;   // of a rotated box's angle; negative for clockwise
  Volume volume = {};            // for 3-D boxes
};

struct Pooling {
  Sampling sampling;
  Deformation deformation;
  BoxTable boxes;
  Strided pooled;  // [K, channels, bins.y, bins.x]: the result, or the gradient that comes in for it
  Strided argmax;  // like `pooled`, int32; null for Average, and for a Max whose argmax is not wanted
  int images;
  int channels;  // of `pooled`; the maps have as many for each plane
  int map_count;
  Map maps[kMaxMaps];  // the features, or their gradients
  // `pooled` is float32 and channels_last, beside 16-bit maps. Only for rotated boxes, and not for their derivatives.
  bool wide_pooled;

  ROI_OPS_INLINE bool averages() const { return sampling.reduction == Reduction::Average; }
  ROI_OPS_INLINE bool has_argmax() const { return argmax.data != nullptr; }
  ROI_OPS_INLINE bool writes_argmax() const { return sampling.reduction == Reduction::Max && has_argmax(); }
  ROI_OPS_INLINE bool is(BinKind kind) const { return sampling.kind == kind; }
  ROI_OPS_INLINE int class_channels() const {
    return deformation.classes == 1 ? channels : channels / deformation.classes;
  }
  ROI_OPS_INLINE int planes() const { return sampling.groups.y * sampling.groups.x; }
  ROI_OPS_INLINE int sections() const { return deformation.classes * planes(); }
  ROI_OPS_INLINE int64_t bin_count() const { return int64_t{sampling.bins.y} * sampling.bins.x; }
  ROI_OPS_INLINE int64_t pooled_elements() const { return bin_count() * channels * boxes.count; }
  // Of the offsets if there are any, or else of the boxes.
  ROI_OPS_INLINE int64_t box_gradient_elements() const {
    const int64_t offsets = int64_t{2} * deformation.classes * deformation.parts.y * deformation.parts.x;
    return boxes.count * (is(BinKind::Deformable) ? offsets : box_columns(box_form(sampling.kind)));
  }
  ROI_OPS_INLINE int64_t map_pixels() const {
    int64_t pixels = 0;
    for (int map = 0; map < map_count; ++map) {
      pixels += int64_t{maps[map].size.y} * maps[map].size.x;
    }
    return pixels * images;
  }
  ROI_OPS_INLINE int64_t map_elements() const { return map_pixels() * channels * planes(); }
};

// The same call for some of the channels, if there is one offset class.
template <class S>
ROI_OPS_INLINE Pooling narrowed(Pooling pooling, Range channels) {
  pooling.channels = channels.size();
  pooling.pooled.data = pooling.pooled.at<Pooled<S>>(0, channels.begin, 0, 0);
  if (pooling.has_argmax()) {
    pooling.argmax.data = pooling.argmax.at<int>(0, channels.begin, 0, 0);
  }
  for (int map = 0; map < pooling.map_count; ++map) {
    Strided& pixels = pooling.maps[map].pixels;
    pixels.data = pixels.at<S>(0, int64_t{channels.begin} * pooling.planes(), 0, 0);
  }
  return pooling;
}

// Groups and parts are coarser grids of cells over the bins, in row-major order. Mostly the grids are the same, and
// then they spare the GPU its slow divisions.
ROI_OPS_INLINE int cell_of_bin(PerAxis<int> bins, PerAxis<int> cells, int i, int j) {
  if (ROI_OPS_RARELY(bins.y != cells.y || bins.x != cells.x)) {
    return i * cells.y / bins.y * cells.x + j * cells.x / bins.x;
  }
  return i * cells.x + j;
}

ROI_OPS_INLINE PerAxis<Range> bins_in_cell(PerAxis<int> bins, PerAxis<int> cells, int cell) {
  const auto i = static_cast<int>(static_cast<unsigned>(cell) / cells.x);
  const int j = cell - i * cells.x;
  if (ROI_OPS_RARELY(bins.y != cells.y || bins.x != cells.x)) {
    return {{ceil_div(i * bins.y, cells.y), ceil_div((i + 1) * bins.y, cells.y)},
            {ceil_div(j * bins.x, cells.x), ceil_div((j + 1) * bins.x, cells.x)}};
  }
  return {{i, i + 1}, {j, j + 1}};
}

// A position-sensitive map has a plane for each group of bins. In bin (i, j), pooled channel c reads map channel c *
// planes + plane_of_bin(i, j).
ROI_OPS_INLINE int plane_of_bin(const Sampling& sampling, int i, int j) {
  const PerAxis<int> groups = sampling.groups;
  return groups.y * groups.x == 1 ? 0 : cell_of_bin(sampling.bins, groups, i, j);
}

// Position-sensitive pooling reads different channels of the map for different bins, and deformable pooling can have
// different offsets for each class of channels. A section is a set of bins and channels in which neither differs, so
// that vectors can run across its channels. RoIAlign has one section.
struct Section {
  int offset_class;
  int plane;
  Range channels;
  PerAxis<Range> bins;
};

ROI_OPS_INLINE Section only_section(const Pooling& pooling) {
  return {0, 0, {0, pooling.channels}, {{0, pooling.sampling.bins.y}, {0, pooling.sampling.bins.x}}};
}

ROI_OPS_INLINE Section section_at(const Pooling& pooling, int index) {
  const PerAxis<int> bins = pooling.sampling.bins;
  if (!ROI_OPS_RARELY(pooling.sections() > 1)) {
    return only_section(pooling);
  }
  const int offset_class = ROI_OPS_RARELY(index >= pooling.planes()) ? index / pooling.planes() : 0;
  const int plane = index - offset_class * pooling.planes();
  return {offset_class,
          plane,
          {offset_class * pooling.class_channels(), (offset_class + 1) * pooling.class_channels()},
          bins_in_cell(bins, pooling.sampling.groups, plane)};
}

}  // namespace roi_ops
