#include "regions/ops/common/region_schema.h"

#include "regions/ops/common/regions.h"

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

// Returns a function(arguments, append) that replaces what follows the shared arguments, up to the trailing ones.
auto tail_replacer(const RegionSchema& schema) {
  return [common = common_arguments(schema), trailing = schema.trailing.size()](Stack& arguments, const auto& append) {
    const Stack ending = torch::jit::pop(arguments, trailing);
    arguments.resize(common);
    append();
    arguments.insert(arguments.end(), ending.begin(), ending.end());
  };
}

// Calls a derivative of the parameter with the shared ones of `arguments` around the other two.
auto derivatives_call(const RegionSchema& schema, const char* suffix) {
  return [name = c10::str("roi_ops::", schema.name, "_", schema.parameter, suffix),
          replace_tail = tail_replacer(schema)](c10::IValue factor, Stack arguments, c10::IValue maps) {
    arguments.front() = std::move(factor);
    replace_tail(arguments, [&] { arguments.push_back(std::move(maps)); });
    return call_by_name(name.c_str(), std::move(arguments));
  };
}

}  // namespace

LinearRule RegionSchema::forward_rule() const {
  return {"roi_ops::" + name + "_backward",
          [replace_tail = tail_replacer(*this)](Stack& arguments) {
            replace_tail(arguments, [&] {
              const c10::IValue& maps = arguments.front();
              append_map_arguments(arguments, maps.isTensor() ? std::vector{maps.toTensor()} : maps.toTensorVector());
            });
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
          [flags = flag.empty() ? 0 : 1, replace_tail = tail_replacer(*this)](Stack& arguments) {
            replace_tail(arguments, [&] {
              arguments.emplace_back(layout_of(arguments.front().toTensor()));
              arguments.resize(arguments.size() + flags, false);
            });
          },
          place_of(*this, parameter),
          // <grad, pool(maps)> is symmetric in the two, so one operator serves the operator and its transpose.
          [call = derivatives_call(*this, "_backward")](const Stack& transposed, const c10::IValue& grad) {
            return call(grad, transposed, transposed.front());
          }};
}

}  // namespace roi_ops
