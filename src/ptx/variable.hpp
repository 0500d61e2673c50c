#pragma once

#include <cstddef>
#include <string>

namespace unstick::ptx {

/// A `__device__`, `__constant__` or `__managed__` variable of a module.
struct Variable {
  std::string name;
  size_t size = 0;
  bool constant = false;
  bool managed = false;
  bool initialised = false;
  bool holds_addresses = false;  ///< Its initial value points to other variables, or to functions.
};

/// Whether the compiler or one of the toolkit's libraries made this variable, and only ever reads it.
/// Machine code doesn't show who writes a variable, so these are known by name.
bool is_known_read_only(const Variable& variable);

}  // namespace unstick::ptx
