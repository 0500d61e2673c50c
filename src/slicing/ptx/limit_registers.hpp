#pragma once

#include <string>
#include <string_view>

#include "slicing/ptx/unsliceable.hpp"

namespace unstick::ptx {

/// Makes the kernel compile to at most this many registers a thread, or to its own limit if that is lower.
/// ptxas raises a limit below 24 to 24. Throws `Malformed` or `Unsliceable`.
std::string limit_registers(std::string_view text, std::string_view kernel, unsigned most);

}  // namespace unstick::ptx
