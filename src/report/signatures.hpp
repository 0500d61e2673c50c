#pragma once

#include <string>
#include <string_view>
#include <vector>

/// The parts of a function's demangled name. A C name has no parts, and nor has one whose brackets don't
/// pair.
namespace unstick::report {

/// "float const*" and "int", of "void ops::blur<3>(float const*, int)".
std::vector<std::string> parameter_types(std::string_view name);

inline bool points_to_const(std::string_view type) {
  return type.ends_with(" const*") || type.ends_with(" const volatile*");
}

/// "ops::blur", of the same.
std::string short_name(std::string_view name);

}  // namespace unstick::report
