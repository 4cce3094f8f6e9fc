#include "regions/cuda/forward/patch_kernel.cuh"

template void roi_ops::cuda::pool_patches<uint8_t>(const Pooling&, const select::CudaForwardPlan&);
