#include "objects/core/budget.hpp"

#include <map>

#include "driver/errors.hpp"
#include "options/settings.hpp"
#include "support/bytes.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::budget {
namespace {

struct Accounts {
  Mutex<LockKind::budget> mutex;
  std::map<CUdevice, size_t> used;

  /// A whole number of the units in which memory is counted, so that all that is left can be had.
  size_t left(CUdevice device) { return cap_total(~size_t{0}) / unit * unit - used[device]; }
};

}  // namespace

Charge charge(CUdevice device, size_t size) {
  if (!options::settings().memory_limit) return nullptr;
  auto& accounts = immortal<Accounts>();
  {
    const std::lock_guard lock(accounts.mutex);
    if (size > accounts.left(device)) throw driver::Failure(CUDA_ERROR_OUT_OF_MEMORY, "it is past the limit");
    size = round_up(size, unit);
    accounts.used[device] += size;
  }
  return {&accounts, [device, size](Accounts* all) {
            const std::lock_guard lock(all->mutex);
            all->used[device] -= size;
          }};
}

size_t cap_free(CUdevice device, size_t free) {
  if (!options::settings().memory_limit) return free;
  auto& accounts = immortal<Accounts>();
  const std::lock_guard lock(accounts.mutex);
  return std::min(free, accounts.left(device));
}

size_t cap_total(size_t total) { return std::min(total, options::settings().memory_limit.value_or(total)); }

}  // namespace unstick::objects::budget
