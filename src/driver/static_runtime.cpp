#include "driver/static_runtime.hpp"

#include <set>

#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver::static_runtime {
namespace {

struct TableCallers {
  Mutex<LockKind::table_callers> mutex;
  std::set<uint64_t> all;
};

/// CUDA 13's runtime has 480 KiB of code in all.
constexpr uint64_t reach = 448 << 10;

}  // namespace

void record_caller(uint64_t caller) {
  auto& callers = immortal<TableCallers>();
  const std::lock_guard lock(callers.mutex);
  callers.all.insert(caller);
}

bool may_hold(const LoadedObject& object, uint64_t address) {
  {
    auto& callers = immortal<TableCallers>();
    const std::lock_guard lock(callers.mutex);
    const auto after = callers.all.upper_bound(address);
    if (after == callers.all.begin()) return false;
    const uint64_t anchor = *std::prev(after);
    if (!object.code.contains(anchor) || address - anchor > reach) return false;
  }
  const std::string_view name = object.function_at(address);
  return name.empty() || name.starts_with("cuda") || name.starts_with("__cuda") ||
         name.starts_with("libcudart");
}

}  // namespace unstick::driver::static_runtime
