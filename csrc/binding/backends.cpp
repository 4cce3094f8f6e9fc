#include "binding/backends.h"

#include <ATen/ops/empty.h>

#include "core/cpu/memory.h"

namespace roi_ops {

#ifdef ROI_OPS_WITHOUT_CUDA
void refuse_cuda(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK(false, op.schema().name(),
              " got a CUDA tensor, but this build of roi_ops is CPU-only, because " ROI_OPS_WITHOUT_CUDA
              " when it was made. Run this in the source folder of roi_ops (with uv, write \"uv pip\" for \"python -m "
              "pip\"). It names any tool that is missing:\n"
              "  FORCE_CUDA=1 python -m pip install --no-build-isolation --no-deps --no-cache-dir --force-reinstall .");
}
#endif

at::MemoryFormat layout_of(const at::Tensor& tensor) {
  const c10::SymIntArrayRef sizes = tensor.sym_sizes();
  const c10::SymIntArrayRef strides = tensor.sym_strides();
  const auto known = [](const c10::SymBool& condition) { return condition.guard_or_false(__FILE__, __LINE__); };
  // From the last axis to the images, each stride must step over all that lies before it, starting with the channels.
  c10::SymInt span = strides[1] * sizes[1].max(1);
  for (size_t axis = sizes.size() - 1; axis >= 2; --axis) {
    if (known(strides[axis].sym_lt(span))) {
      return at::MemoryFormat::Contiguous;
    }
    span = strides[axis] * sizes[axis].max(1);
  }
  const bool ambiguous = known(strides[1].sym_eq(0)) || known(span.sym_eq(strides[1]));
  return ambiguous || known(strides[0].sym_lt(span)) ? at::MemoryFormat::Contiguous
                                                     : channels_last_format(tensor.dim());
}

at::Tensor allocate_result(c10::SymIntArrayRef shape, const at::TensorOptions& options, at::MemoryFormat format) {
  at::Tensor result = at::empty_symint(shape, options, format);
  if (result.is_cpu()) {
    cpu::prefer_huge_pages(result.data_ptr(), result.nbytes());
  }
  return result;
}

}  // namespace roi_ops
