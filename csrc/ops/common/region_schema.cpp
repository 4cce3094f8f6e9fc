#include "ops/common/region_schema.h"

#include "ops/common/regions.h"

namespace roi_ops {
namespace {

using torch::jit::Stack;

// The arguments up to where the shared ones end.
c10::FunctionSchema leading_arguments(const RegionSchema& schema) {
  return torch::schema(c10::str("leading(Tensor first, ", schema.shared, ") -> ()").c_str());
}

size_t common_arguments(const RegionSchema& schema) {
  return leading_arguments(schema).arguments().size();
}

// The place of a shared argument among all arguments, or -1.
int place_of(const RegionSchema& schema, const std::string& argument) {
  return leading_arguments(schema).argumentIndexWithName(argument).value_or(-1);
}

// Calls a derivative of the parameter with the shared ones of `arguments` between the other two.
auto derivatives_call(const RegionSchema& schema, const char* suffix) {
  return [name = c10::str("roi_ops::", schema.name, "_", schema.parameter, suffix), common = common_arguments(schema)](
             c10::IValue factor, Stack arguments, c10::IValue maps) {
    arguments.resize(common);
    arguments.front() = std::move(factor);
    arguments.push_back(std::move(maps));
    return call_by_name(name.c_str(), std::move(arguments));
  };
}

}  // namespace

LinearRule RegionSchema::forward_rule() const {
  return {"roi_ops::" + name + "_backward",
          [common = common_arguments(*this)](Stack& arguments) {
            arguments.resize(common);
            const c10::IValue& maps = arguments.front();
            append_map_arguments(arguments, maps.isTensor() ? std::vector{maps.toTensor()} : maps.toTensorVector());
          },
          place_of(*this, parameter),
          [call = derivatives_call(*this, "_backward")](const Stack& transposed, const c10::IValue& maps) {
            return call(transposed.front(), transposed, maps);
          },
          [call = derivatives_call(*this, "_tangent")](const Stack& arguments, const at::Tensor& tangent) {
            return call(tangent, arguments, arguments.front());
          },
          place_of(*this, "indices")};
}

LinearRule RegionSchema::backward_rule() const {
  return {"roi_ops::" + name,
          [flags = flag.empty() ? 0 : 1, common = common_arguments(*this)](Stack& arguments) {
            arguments.resize(common);
            arguments.emplace_back(layout_of(arguments.front().toTensor()));
            arguments.resize(arguments.size() + flags, false);
          },
          place_of(*this, parameter),
          // <grad, pool(maps)> is symmetric in the two, so one operator serves the operator and its transpose.
          [call = derivatives_call(*this, "_backward")](const Stack& transposed, const c10::IValue& grad) {
            return call(grad, transposed, transposed.front());
          }};
}

}  // namespace roi_ops
