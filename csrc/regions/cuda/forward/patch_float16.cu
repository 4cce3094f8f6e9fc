#include "regions/cuda/forward/patch_kernel.cuh"

template void roi_ops::cuda::pool_patches<c10::Half>(const Pooling&, const select::CudaForwardPlan&);
