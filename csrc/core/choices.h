// How a planner chooses among kernel variants. It lists them with their conditions, in one place, which also serves the
// log (ROI_OPS_LOG) and the forcing of a variant (ROI_OPS_FORCE).
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <vector>

namespace roi_ops::select {

template <class Value>
struct Variant {
  Value value;
  const char* name;
  bool valid;                    // it gives the right result for this call
  bool preferred = true;         // and is faster than the variants that follow it
  const char* reason = nullptr;  // why, for the log
};

struct Choices {
  // A line of the log. Its names are joined by slashes, and its reason is the last that was given.
  struct Line {
    const char* label;
    std::string names;
    const char* reason = "there is one kernel for this call";
  };

  std::vector<std::string> forced;
  std::vector<Line> lines;  // empty unless the call is logged or forced

  // The variant that is valid and forced, or else the first that is valid and preferred.
  template <class Value>
  Value pick(std::initializer_list<Variant<Value>> variants) {
    const auto find = [&](auto wanted) {
      return std::find_if(variants.begin(), variants.end(), [&](const auto& own) { return own.valid && wanted(own); });
    };
    if (const auto* variant = find([&](const auto& own) { return is_forced(own.name); }); variant != variants.end()) {
      record(variant->name, "ROI_OPS_FORCE asks for it");
      return variant->value;
    }
    const auto* variant = std::min(find([](const auto& own) { return own.preferred; }), variants.end() - 1);
    record(variant->name, variant->reason);
    return variant->value;
  }

  // An optimisation that is on or off. It is logged if it is on, and "no_NAME" forces it off.
  bool enable(const char* name, bool valid, bool preferred) {
    if (!forced.empty() && is_forced(std::string("no_") + name)) {
      record((std::string("no_") + name).c_str());
      return false;
    }
    return valid && (preferred || is_forced(name)) && (record(name), true);
  }

  // For a choice with no alternative.
  void record(const char* name, const char* reason = nullptr) {
    if (!lines.empty()) {
      Line& line = lines.back();
      line.names.append(line.names.empty() ? "" : "/").append(name);
      line.reason = reason != nullptr ? reason : line.reason;
    }
  }

  // Further choices go on a line of their own.
  void start_line(const char* label) {
    if (!lines.empty()) {
      lines.push_back({label});
    }
  }

 private:
  bool is_forced(std::string_view name) const { return std::find(forced.begin(), forced.end(), name) != forced.end(); }
};

}  // namespace roi_ops::select
