#include "regions/cuda/box_grad/gradient.cuh"

template void roi_ops::cuda::sum_box_gradient<c10::BFloat16>(const Pooling&, const select::CudaBoxGradientPlan&, void*);
