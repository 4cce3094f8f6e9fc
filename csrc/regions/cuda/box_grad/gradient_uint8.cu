#include "regions/cuda/box_grad/gradient.cuh"

template void roi_ops::cuda::sum_box_gradient<uint8_t>(const Pooling&, const select::CudaBoxGradientPlan&, void*);
