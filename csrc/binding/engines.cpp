#include "binding/engines.h"

#include <cstdio>
#include <cstdlib>

#include "core/cpu/engines.h"
#include "core/cpu/memory.h"
#include "core/cpu/threads.h"
#include "core/cuda/engines.h"
#include "core/cuda/transpose.h"
#include "core/variants.h"

// A CPU-only build refuses CUDA tensors before they get here.
#ifdef ROI_OPS_WITH_CUDA
#define ROI_OPS_CUDA(function) (&cuda::function)
#else
#define ROI_OPS_CUDA(function) (static_cast<decltype(&cuda::function)>(nullptr))
#endif

namespace roi_ops::engines {
namespace {

enum class Log : int8_t { Off, On, AsIfCuda };

Log log_setting() {
  const char* setting = std::getenv("ROI_OPS_LOG");
  if (setting == nullptr || *setting == '\0' || std::string_view(setting) == "0") {
    return Log::Off;
  }
  return std::string_view(setting) == "cuda" ? Log::AsIfCuda : Log::On;
}

void print_line(const Caller& caller, const char* direction, bool on_cuda, const std::string& variant,
                const char* reason) {
  std::fprintf(stderr, "roi_ops: %s %s %s %s: %s\n", caller.name, direction, on_cuda ? "cuda" : "cpu", variant.c_str(),
               reason);
}

// How one direction is planned and run on one device.
template <class Planner, class Engine>
struct Backend {
  Planner plan;
  Engine run;
};

template <class Planner, class Engine>
Backend(Planner, Engine) -> Backend<Planner, Engine>;

template <class Cpu, class Cuda, class Call, class... Pointers>
void plan_and_run(const Caller& caller, const char* direction, Cpu on_cpu, Cuda on_cuda, const Call& call,
                  Pointers... pointers) {
  const c10::ScalarType dtype = c10::toRealValueType(caller.tensor.scalar_type());
  const Log log = log_setting();
#ifdef ROI_OPS_WITH_CUDA
  if (caller.tensor.is_cuda()) {
    const auto plan = on_cuda.plan(call, dtype, cuda::device_facts());
    if (log != Log::Off) {
      print_line(caller, direction, true, select::variant_name(plan), plan.reason);
    }
    return on_cuda.run(call, plan, dtype, pointers...);
  }
#endif
  const cpu::Engines& built = cpu::engines();
  const auto plan = on_cpu.plan(
      call, dtype, {built.float_lanes, built.double_lanes, cpu::available_threads(), cpu::l2_cache_bytes()});
  if (log == Log::On) {
    print_line(caller, direction, false, select::variant_name(plan), plan.reason);
  } else if (log == Log::AsIfCuda) {
    const auto cuda_plan = on_cuda.plan(call, dtype, select::kH100);
    print_line(caller, direction, true, select::variant_name(cuda_plan), cuda_plan.reason);
  }
  const cpu::SerialScope scope(plan.serial);
  on_cpu.run(call, plan, dtype, pointers...);
}

}  // namespace

void pool_forward(const Caller& caller, const Pooling& pooling) {
  plan_and_run(caller, "forward", Backend{select::cpu_forward, cpu::engines().pool_forward},
               Backend{select::cuda_forward, ROI_OPS_CUDA(pool_forward)}, pooling);
}

void pool_backward(const Caller& caller, const Pooling& pooling) {
  plan_and_run(caller, "backward", Backend{select::cpu_backward, cpu::engines().pool_backward},
               Backend{select::cuda_backward, ROI_OPS_CUDA(pool_backward)}, pooling);
}

void box_gradient(const Caller& caller, const Pooling& pooling, void* result) {
  plan_and_run(caller, "box_gradient", Backend{select::cpu_box_gradient, cpu::engines().box_gradient},
               Backend{select::cuda_box_gradient, ROI_OPS_CUDA(box_gradient)}, pooling, result);
}

void box_tangent(const Caller& caller, const Pooling& pooling, const void* tangent) {
  plan_and_run(caller, "box_tangent", Backend{select::cpu_box_tangent, cpu::engines().box_tangent},
               Backend{select::cuda_box_tangent, ROI_OPS_CUDA(box_tangent)}, pooling, tangent);
}

void place_curves(const Caller& caller, const CurveCall& call) {
  (caller.tensor.is_cuda() ? ROI_OPS_CUDA(place_curves) : cpu::place_curves)(call, caller.tensor.scalar_type());
}

void turn_channels(const Caller& caller, const TurnCall& call) {
  plan_and_run(caller, "turn", Backend{select::cpu_turn, cpu::engines().turn_channels},
               Backend{select::cuda_turn, ROI_OPS_CUDA(turn_channels)}, call);
}

void unfold(const Caller& caller, const Windows<int64_t>& call) {
  plan_and_run(caller, "unfold", Backend{select::cpu_unfold, cpu::engines().unfold},
               Backend{select::cuda_unfold, ROI_OPS_CUDA(unfold)}, call);
}

void fold(const Caller& caller, const Windows<int64_t>& call) {
  plan_and_run(caller, "fold", Backend{select::cpu_fold, cpu::engines().fold},
               Backend{select::cuda_fold, ROI_OPS_CUDA(fold)}, call);
}

void normalize(const Caller& caller, const Windows<int64_t>& call, void* result) {
  plan_and_run(caller, "normalize", Backend{select::cpu_normalize, cpu::engines().normalize},
               Backend{select::cuda_normalize, ROI_OPS_CUDA(normalize)}, call, result);
}

void sum_scores(const Caller& caller, const ScoreSums& sums) {
  plan_and_run(caller, "sum", Backend{select::cpu_scores, cpu::engines().sum_scores},
               Backend{select::cuda_scores, ROI_OPS_CUDA(sum_scores)}, sums);
}

void box_iou(const Caller& caller, const IouCall& call) {
  plan_and_run(caller, "iou", Backend{select::cpu_iou, cpu::engines().box_iou},
               Backend{select::cuda_iou, ROI_OPS_CUDA(box_iou)}, call);
}

void suppress(const Caller& caller, const NmsCall& call) {
  plan_and_run(caller, "nms", Backend{select::cpu_nms, cpu::engines().suppress},
               Backend{select::cuda_nms, ROI_OPS_CUDA(suppress)}, call);
}

void paste(const Caller& caller, const PasteCall& call) {
  plan_and_run(caller, "paste", Backend{select::cpu_paste, cpu::engines().paste},
               Backend{select::cuda_paste, ROI_OPS_CUDA(paste)}, call);
}

void paste_backward(const Caller& caller, const PasteCall& call) {
  plan_and_run(caller, "paste_backward", Backend{select::cpu_paste_backward, cpu::engines().paste_backward},
               Backend{select::cuda_paste_backward, ROI_OPS_CUDA(paste_backward)}, call);
}

at::Tensor contiguous(const at::Tensor& image) {
#ifdef ROI_OPS_WITH_CUDA
  const auto format = image.dim() == 5 ? at::MemoryFormat::ChannelsLast3d : at::MemoryFormat::ChannelsLast;
  if (image.is_cuda() && !image.is_contiguous() && image.is_contiguous(format)) {
    const int64_t pixels = image.numel() / image.size(0) / image.size(1);
    const auto size = static_cast<int>(image.element_size());
    if (select::suits_transpose(image.size(0), image.size(1), pixels, size)) {
      at::Tensor result = image.new_empty(image.sizes());
      cuda::write_contiguous(image.const_data_ptr(), result.mutable_data_ptr(), static_cast<int>(image.size(0)),
                             static_cast<int>(image.size(1)), static_cast<int>(pixels), size);
      return result;
    }
  }
#endif
  return image.contiguous();
}

void log_aten_call(const Caller& caller, const char* direction) {
  const Log log = log_setting();
  if (log != Log::Off) {
    print_line(caller, direction, caller.tensor.is_cuda() || log == Log::AsIfCuda, "aten",
               "it has no kernel of its own");
  }
}

}  // namespace roi_ops::engines
