#include "regions/cuda/forward/patch_kernel.cuh"

template void roi_ops::cuda::pool_patches<float>(const Pooling&, const select::CudaForwardPlan&);
