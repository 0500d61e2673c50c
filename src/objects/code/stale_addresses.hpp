#pragma once

#include <map>
#include <string>
#include <vector>

#include "support/free_ranges.hpp"

/// A `__constant__` variable or a device function lies elsewhere after a switch, so a pointer to one that is
/// stored in the program's memory would go stale. Nothing says who stored what, so the memory is searched.
namespace unstick::objects {

struct StaleAddress {
  Range range;
  std::string of;
};

/// The range includes the address just past the end.
StaleAddress stale_constant(Range range, const std::string& name);

}  // namespace unstick::objects
