#include "regions/cuda/forward/patch_kernel.cuh"

template void roi_ops::cuda::pool_patches<roi_ops::BoolByte>(const Pooling&, const select::CudaForwardPlan&);
