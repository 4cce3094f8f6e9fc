#include "core/cpu/entry_points.h"

#include "core/cpu/vector.h"

#ifdef CPU_CAPABILITY_AVX512
// A plain sum waits for memory, which 256-bit loads stream faster.
namespace roi_ops::cpu::AVX2 {
void sum_scores(const ScoreSums& sums, const select::CpuScoresPlan& plan, c10::ScalarType dtype);
}
#define ROI_OPS_STREAMING_SET AVX2
#else
#define ROI_OPS_STREAMING_SET CPU_CAPABILITY
#endif

namespace roi_ops::cpu::CPU_CAPABILITY {

const Engines kEngines = {C10_STRINGIZE(CPU_CAPABILITY),
                          kLanes<float>,
                          kLanes<double>,
                          pool_forward,
                          pool_backward,
                          box_gradient,
                          box_tangent,
                          turn_channels,
                          unfold,
                          fold,
                          normalize,
                          ROI_OPS_STREAMING_SET::sum_scores,
                          box_iou,
                          suppress,
                          paste,
                          paste_backward};

}  // namespace roi_ops::cpu::CPU_CAPABILITY
