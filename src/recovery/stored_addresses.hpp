#pragma once

#include <map>
#include <vector>

#include "driver/api.hpp"
#include "driver/instance.hpp"
#include "objects/code/stale_addresses.hpp"
#include "objects/core/recovery_blocker.hpp"

/// The search of the program's memory for addresses that a switch would make stale.
namespace unstick::recovery {

/// A context on each device in use, of an instance that has all the program's memory mapped.
struct Reader {
  const driver::Instance& instance;
  std::map<CUdevice, CUcontext> contexts;
};

/// The addresses of the current instance that the next won't have.
std::vector<objects::StaleAddress> stale_addresses();

/// Searches the aligned words of device and pinned memory, but for those that the next load of a module will
/// mend. Throws `driver::Failure`.
objects::RecoveryBlockers stored_addresses(std::vector<objects::StaleAddress> stale, const Reader& reader);

}  // namespace unstick::recovery
