#pragma once

#include <map>
#include <string>
#include <vector>

#include "driver/api.hpp"
#include "driver/instance.hpp"
#include "state/obstacle.hpp"
#include "support/free_ranges.hpp"
#include "support/function_ref.hpp"

/// A `__constant__` variable or a device function lies elsewhere after a switch, so a pointer to one that is
/// stored in the program's memory would go stale. Nothing says who stored what, so the memory is searched.
namespace unstick::state {

struct StaleAddress {
  Range range;
  std::string of;
};

/// It includes the address just past the end.
StaleAddress stale_constant(Range range, const std::string& name);

/// A context on each device in use, of an instance that has all the program's memory mapped.
struct Reader {
  const driver::Instance& instance;
  std::map<CUdevice, CUcontext> contexts;
};

/// Searches the aligned words of device and pinned memory. A word is passed over if `is_mended`, given its
/// place and value, says so. Throws `driver::Failure`.
Obstacles find_stored(std::vector<StaleAddress> stale, const Reader& reader,
                      FunctionRef<bool(uint64_t, uint64_t)> is_mended);

}  // namespace unstick::state
