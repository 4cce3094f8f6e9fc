// Tells the planners the width of this instruction set's vectors.
#include "core/cpu/vector.h"

namespace roi_ops::cpu::CPU_CAPABILITY {

C10_EXPORT extern const int kVectorBytes = kLanes<float> * sizeof(float);

}  // namespace roi_ops::cpu::CPU_CAPABILITY
