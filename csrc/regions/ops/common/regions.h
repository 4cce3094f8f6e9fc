// What the region operators share: checking and allocating maps and results, and running the engines on them.
#pragma once

#include <vector>

#include "regions/geometry/orientations.h"
#include "regions/ops/common/boxes.h"

namespace roi_ops {

// All of a call but its maps and its pooled values.
struct Regions {
  const char* name;  // of the operator, for the log
  Sampling sampling;
  c10::SymDimVector output_size;  // may be symbolic, which the bins of `sampling` cannot
  at::Tensor boxes;
  OptionalTensor levels;
  c10::SmallVector<PerAxis<double>, kMaxMaps> scales;
  double canonical_size = 1;  // the side of a box that belongs to canonical_level, in a pyramid
  int64_t canonical_level = 0;
  OptionalTensor offsets;
  double offset_scale = 0;
  OptionalTensor argmax;    // written by Max if given, and read by GivenArgmax
  bool has_curves = false;  // in place of boxes
  Orientations orientations;

  bool turns() const { return orientations.count > 1; }
};

// Checks that the maps are (N, C, H, W) and agree in all but H and W, or that there is one (N, C, D, H, W).
void check_maps(at::TensorList maps, int rank = 4);

// These start the description of a call on one map of two axes, or on a pyramid.
Regions regions_on(const char* name, BinKind kind, const at::Tensor& input, const at::Tensor& boxes,
                   c10::SymIntArrayRef output_size, double spatial_scale, std::optional<BoxForm> form = std::nullopt);
Regions regions_on_pyramid(const char* name, BinKind kind, at::TensorList maps, const at::Tensor& boxes,
                           const OptionalTensor& levels, c10::SymIntArrayRef output_size, at::ArrayRef<double> scales,
                           double canonical_size, int64_t canonical_level);

// The scale of one of `maps` maps.
double checked_scale(at::ArrayRef<double> scales, size_t index, size_t maps, const char* name);

// Makes a call position-sensitive. `reason` says where the number of planes comes from.
void split_into_planes(Regions& regions, PerAxis<int> groups, const at::Tensor& input, std::string_view reason);

// Zero or less stands for an adaptive grid, and gives 0.
PerAxis<int> checked_sampling_ratio(at::IntArrayRef sampling_ratio);

// The grid of torchvision's RoIAlign.
void sample_as_roi_align(Sampling& sampling, bool aligned);

// Sets the reduction, once the rest of `regions` is known. In max mode, `indices` fixes the argmax.
void choose_reduction(Regions& regions, std::string_view mode, const OptionalTensor& indices,
                      const c10::SymInt& channels);

// What error messages call a map.
std::string map_name(size_t index, size_t count);

// The shape of the result for maps of `channels` channels.
c10::SymDimVector pooled_shape(const Regions& regions, const c10::SymInt& channels);

// The layout that `memory_format` asks for; by default, that of `input`.
at::MemoryFormat result_format(std::optional<at::MemoryFormat> memory_format, const at::Tensor& input);

// A backward operator learns the maps' shapes and layouts from its last two arguments: the flattened shapes, and
// whether each map is channels_last.
void append_map_arguments(std::vector<c10::IValue>& arguments, at::TensorList maps);
std::vector<at::Tensor> allocate_map_gradients(const at::Tensor& gradient, c10::SymIntArrayRef shapes,
                                               const c10::List<bool>& channels_last, int rank);

// These compute nothing on meta tensors.
at::Tensor pool(const Regions& regions, at::TensorList maps, std::optional<at::MemoryFormat> format);
// Also returns the argmax that max mode finds, or else an empty tensor.
std::tuple<at::Tensor, at::Tensor> pool_with_argmax(Regions regions, at::TensorList maps,
                                                    std::optional<at::MemoryFormat> format);
void pool_transposed(const Regions& regions, at::TensorList map_gradients, const at::Tensor& gradient);

// The parameters are the offsets if there are any, or else the boxes.
at::Tensor box_gradient(const Regions& regions, at::TensorList maps, const at::Tensor& gradient);
// The change of the result as the parameters move along `tangent`.
at::Tensor box_tangent(const Regions& regions, at::TensorList maps, const at::Tensor& tangent);

}  // namespace roi_ops
