#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "slicing/ptx/unsliceable.hpp"

namespace unstick::ptx {

/// Turns each use of these `.global` variables into its absolute address and drops their declarations, so
/// that the text shares them with another module. Throws `Malformed` or `Unsliceable`.
std::string bind_globals(std::string_view text,
                         const std::map<std::string, uint64_t, std::less<>>& addresses);

}  // namespace unstick::ptx
