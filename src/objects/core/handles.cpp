#include "objects/core/handles.hpp"

#include <unordered_set>

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::handles {
namespace {

struct InUse {
  Mutex<LockKind::handles> mutex;
  std::unordered_set<uint64_t> values;
};

}  // namespace

uint64_t claim(uint64_t driver_side) {
  constexpr uint64_t beyond_any_address = uint64_t{0x5a} << 56;
  auto& in_use = immortal<InUse>();
  const std::lock_guard lock(in_use.mutex);
  return in_use.values.insert(driver_side).second ? driver_side : beyond_any_address + 64 * ++detail::minted;
}

bool is_taken(uint64_t value) {
  auto& in_use = immortal<InUse>();
  const std::lock_guard lock(in_use.mutex);
  return in_use.values.contains(value);
}

std::vector<uint64_t> all() {
  auto& in_use = immortal<InUse>();
  const std::lock_guard lock(in_use.mutex);
  return {in_use.values.begin(), in_use.values.end()};
}

void give_up(uint64_t app_side) {
  auto& in_use = immortal<InUse>();
  const std::lock_guard lock(in_use.mutex);
  in_use.values.erase(app_side);
}

}  // namespace unstick::objects::handles
