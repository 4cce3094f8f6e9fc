// How a region operator and its derivatives take their arguments:
//
//   NAME(maps, shared..., memory_format, flag, trailing...)
//   NAME_values(maps, shared..., memory_format, trailing...), if NAME also gives the indices of max mode
//   NAME_backward(grad, shared..., shapes, channels_last, trailing...)
//   NAME_PARAMETER_backward(grad, shared..., maps, trailing...)
//   NAME_PARAMETER_tangent(tangent, shared..., maps, trailing...)
#pragma once

#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include <string>

#include "binding/backends.h"
#include "binding/linear.h"

namespace roi_ops {

struct RegionSchema {
  std::string name;
  // The declarations of the shared arguments, which start with the boxes. One called `indices` takes the argmax that
  // are the second result of max mode.
  std::string shared;
  std::string parameter;              // the shared argument that has a derivative, if one has
  std::vector<std::string> trailing;  // the declarations of further shared arguments, which have defaults
  std::string flag;                   // a bool argument, which asks for a further result
  bool pyramid = false;               // the maps are a list

  template <class Kernel>
  void define_forward(torch::Library& library, Kernel kernel, const char* results) const {
    const std::string flags = flag.empty() ? "" : ", bool " + flag;
    define_operator(
        library, c10::str(name, "(", maps(), ", ", shared, ", MemoryFormat? memory_format", flags, ending(), results),
        kernel, linear_autograd(forward_rule()));
  }

  // The first result alone, which spares max mode the memory of its indices unless autograd needs them.
  template <class Kernel>
  void define_values(torch::Library& library, Kernel kernel) const {
    define_operator(
        library, c10::str(name, "_values(", maps(), ", ", shared, ", MemoryFormat? memory_format", ending(), "Tensor"),
        kernel, autograd_through("roi_ops::" + name));
  }

  template <class Kernel>
  void define_backward(torch::Library& library, Kernel kernel) const {
    define_operator(library,
                    c10::str(name, "_backward(Tensor grad, ", shared, ", SymInt[] shapes, bool[] channels_last",
                             ending(), pyramid ? "Tensor[]" : "Tensor"),
                    kernel, linear_autograd(backward_rule()));
  }

  // Differentiating either of these raises.
  template <class Gradient, class Tangent>
  void define_box_derivatives(torch::Library& library, Gradient gradient, Tangent tangent) const {
    const std::string rest = c10::str(shared, ", ", maps(), ending(), "Tensor");
    define_operator(library, c10::str(name, "_", parameter, "_backward(Tensor grad, ", rest), gradient,
                    torch::autograd::autogradNotImplementedFallback());
    define_operator(library, c10::str(name, "_", parameter, "_tangent(Tensor tangent, ", rest), tangent,
                    torch::autograd::autogradNotImplementedFallback());
  }

 private:
  const char* maps() const { return pyramid ? "Tensor[] features" : "Tensor input"; }
  std::string ending() const { return (trailing.empty() ? "" : ", " + c10::Join(", ", trailing)) + ") -> "; }
  LinearRule forward_rule() const;
  LinearRule backward_rule() const;
};

}  // namespace roi_ops
