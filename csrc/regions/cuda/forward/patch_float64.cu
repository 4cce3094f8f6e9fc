#include "regions/cuda/forward/patch_kernel.cuh"

template void roi_ops::cuda::pool_patches<double>(const Pooling&, const select::CudaForwardPlan&);
