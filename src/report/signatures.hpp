#pragma once

#include <string>
#include <string_view>
#include <vector>

/// The parts of a function's demangled name. A C name has no parts, and nor has one whose brackets don't
/// pair.
namespace unstick::report {

/// "float const*" and "int", of "void ops::blur<3>(float const*, int)".
std::vector<std::string> parameter_types(std::string_view name);

/// "ops::blur", of the same.
std::string short_name(std::string_view name);

}  // namespace unstick::report
