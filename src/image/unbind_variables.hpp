#pragma once

#include <string>

namespace unstick::ptx {

/// The symbol of an unbound cubin that covers the initial values of its block, as the loader has filled them
/// in.
inline constexpr const char* initial_values = "unstick_initial_values";

/// The name under which an unbound cubin asks for the variable at this offset of its block.
std::string import_name(size_t offset);

/// The same cubin, with its `__device__` variables made undefined symbols, for whoever loads it to place.
/// Only symbol tables and headers change. Throws `Malformed`.
std::string unbind_variables(std::string cubin);

}  // namespace unstick::ptx
