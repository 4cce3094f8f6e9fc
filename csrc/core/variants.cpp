#include "core/variants.h"

namespace roi_ops::select {
namespace {

template <class Enum, class... Names>
std::string pick(Enum value, Names... names) {
  static_assert(sizeof...(Names) == static_cast<size_t>(Enum::Count), "every value needs a name");
  const char* const all[] = {names...};
  return all[static_cast<size_t>(value)];
}

// clang-format off
std::string name_of(CpuReads reads) { return pick(reads, "in_place", "panels", "copied_panels", "gathered"); }
std::string name_of(CpuWrites writes) { return pick(writes, "tiles", "copied_tiles", "argmax"); }
std::string name_of(CpuWindowsKernel kernel) { return pick(kernel, "lines", "table", "taps", "float64_lines"); }
std::string name_of(ForwardKernel kernel) {
  return pick(kernel, "average", "general_average", "max", "pixel_max", "rotated", "large_bins", "shared_planes",
              "shared_pixel_planes");
}
std::string name_of(Loads loads) { return pick(loads, "packed", "strided", "one_channel"); }
std::string name_of(BackwardBins bins) {
  return pick(bins, "average", "max", "pixel_average", "pixel_max", "rotated_or_3d");
}
std::string name_of(Accumulator accumulator) {
  return pick(accumulator, "one_channel", "few_channels", "narrow", "wide", "tensor_core", "tensor_core_planes", "separable");
}
std::string name_of(BoxGradientBins bins) { return pick(bins, "average", "max", "rotated", "3d", "precise"); }
std::string name_of(BoxGradientKernel kernel) {
  return pick(kernel, "direct_packed", "direct_strided", "table_packed", "table_strided", "merged_packed", "merged_strided");
}
std::string name_of(WindowIndexing indexing) { return pick(indexing, "int32_2d", "int32_3d", "int64"); }
std::string name_of(UnfoldStores stores) { return pick(stores, "scalar", "vector", "taps", "runs"); }
std::string name_of(FoldSums sums) { return pick(sums, "dense", "sparse", "float64", "single"); }
std::string name_of(ScoreThreads threads) { return pick(threads, "thread", "quarter_warp", "warp", "block", "classes"); }
std::string name_of(IouKernel kernel) { return pick(kernel, "pairwise", "aligned"); }
std::string name_of(NmsSort sort) { return pick(sort, "counted", "radix"); }
// clang-format on

template <class First, class Second>
std::string name_of(First first, Second second) {
  return name_of(first) + "/" + name_of(second);
}

template <class Enum>
std::vector<Enum> values_of() {
  std::vector<Enum> values;
  values.reserve(static_cast<size_t>(Enum::Count));
  for (int value = 0; value < static_cast<int>(Enum::Count); ++value) {
    values.push_back(static_cast<Enum>(value));
  }
  return values;
}

struct VariantList {
  std::vector<std::string> names;

  template <class Enum>
  void add(const std::string& prefix) {
    for (const Enum value : values_of<Enum>()) {
      names.push_back(prefix + " " + name_of(value));
    }
  }

  template <class First, class Second>
  void add(const std::string& prefix) {
    for (const First first : values_of<First>()) {
      for (const Second second : values_of<Second>()) {
        if (is_built(first, second)) {
          names.push_back(prefix + " " + name_of(first, second));
        }
      }
    }
  }
};

}  // namespace

// clang-format off
std::string variant_name(const CpuReadPlan& plan) { return name_of(plan.reads); }
std::string variant_name(const CpuBackwardPlan& plan) { return name_of(plan.writes); }
std::string variant_name(const CpuWindowsPlan& plan) { return name_of(plan.kernel); }
std::string variant_name(const CpuScoresPlan& plan) { return plan.any_by_class ? "classes" : "rows"; }
std::string variant_name(const CudaForwardPlan& plan) { return name_of(plan.kernel, plan.loads); }
std::string variant_name(const CudaBackwardPlan& plan) { return name_of(plan.bins, plan.accumulator); }
std::string variant_name(const CudaBoxGradientPlan& plan) { return name_of(plan.bins, plan.kernel); }
std::string variant_name(const CudaBoxTangentPlan& plan) { return name_of(plan.bins); }
std::string variant_name(const CudaUnfoldPlan& plan) { return name_of(plan.indexing, plan.variant); }
std::string variant_name(const CudaFoldPlan& plan) { return name_of(plan.indexing, plan.variant); }
std::string variant_name(const CudaNormalizePlan& /*plan*/) { return "pixels"; }
std::string variant_name(const CudaScoresPlan& plan) { return name_of(plan.threads); }
std::string variant_name(const IouPlan& plan) { return name_of(plan.kernel); }
std::string variant_name(const CpuNmsPlan& /*plan*/) { return "stripes"; }
std::string variant_name(const CudaNmsPlan& plan) { return name_of(plan.sort); }
std::string variant_name(const TurnPlan& /*plan*/) { return "shifts"; }
std::string variant_name(const PastePlan& /*plan*/) { return "tiles"; }
std::string variant_name(const PasteBackwardPlan& /*plan*/) { return "rows"; }
// clang-format on

std::vector<std::string> all_variants() {
  VariantList list = {{"unfold cpu lines", "unfold cpu table", "normalize cpu lines", "sum cpu rows", "sum cpu classes",
                       "normalize cuda pixels", "nms cpu stripes", "paste cpu tiles", "paste cuda tiles",
                       "paste_backward cpu rows", "paste_backward cuda rows", "turn cpu shifts", "turn cuda shifts"}};
  list.add<CpuReads>("forward cpu");
  list.add<CpuWrites>("backward cpu");
  for (const CpuReads reads : {CpuReads::InPlace, CpuReads::Panels, CpuReads::CopiedPanels}) {
    list.names.push_back("box_gradient cpu " + name_of(reads));
    list.names.push_back("box_tangent cpu " + name_of(reads));
  }
  list.add<CpuWindowsKernel>("fold cpu");
  list.add<ForwardKernel, Loads>("forward cuda");
  list.add<BackwardBins, Accumulator>("backward cuda");
  list.add<BoxGradientBins, BoxGradientKernel>("box_gradient cuda");
  list.add<BoxGradientBins>("box_tangent cuda");
  list.add<WindowIndexing, UnfoldStores>("unfold cuda");
  list.add<WindowIndexing, FoldSums>("fold cuda");
  list.add<ScoreThreads>("sum cuda");
  list.add<IouKernel>("iou cpu");
  list.add<IouKernel>("iou cuda");
  list.add<NmsSort>("nms cuda");
  return list.names;
}

}  // namespace roi_ops::select
