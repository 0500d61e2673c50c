#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "slicing/ptx/unsliceable.hpp"

namespace unstick::ptx {

struct Extract {
  std::string text;
  /// Must be bound to the original module's. The compiler's own strings and tables are not among them.
  std::vector<std::string> globals;
  /// Must be copied from the original module's. `cuModuleGetGlobal` finds each in the new one.
  std::vector<std::string> constants;
  bool is_debug = false;  ///< The original was built with -G. The new text doesn't say so.
};

/// A module with only this kernel and what it can reach, and no debug information; nothing if there is no
/// such kernel. Throws `Malformed`, or `Unsliceable` if running it in slices, or from a second module,
/// might change its meaning.
std::optional<Extract> extract_kernel(std::string_view module, std::string_view kernel);

}  // namespace unstick::ptx
