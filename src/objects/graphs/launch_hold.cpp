#include "objects/graphs/launch_hold.hpp"

#include <map>
#include <utility>

#include "driver/call.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::objects {
namespace {

/// The driver is given a number and not an address, since an instance may call back after it was evicted.
struct LaunchHolds {
  using ByNumber = std::map<uint64_t, Owned>;

  void* add(Owned owned) {
    const std::lock_guard lock(mutex);
    by_number.emplace(++last_number, std::move(owned));
    return as_pointer(last_number);
  }

  static void end(void* number) {
    auto& holds = immortal<LaunchHolds>();
    std::unique_lock lock(holds.mutex);
    const auto ended = holds.by_number.extract(address_of(number));
    lock.unlock();
  }

  Mutex<LockKind::launch_holds> mutex;
  ByNumber by_number;
  uint64_t last_number = 0;
};

}  // namespace

LaunchHold::LaunchHold(CUgraph driver_side, Owned owned) : graph_(driver_side) {
  if (owned.empty()) return;
  void* number = immortal<LaunchHolds>().add(std::move(owned));
  CUresult result =
      DRIVER(cuUserObjectCreate)(&object_, number, LaunchHolds::end, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  if (result == CUDA_SUCCESS) {
    result = DRIVER(cuGraphRetainUserObject)(driver_side, object_, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result == CUDA_SUCCESS) return;
    DRIVER(cuUserObjectRelease)(object_, 1);
  }
  LaunchHolds::end(number);
  throw driver::Failure(result, "the graph can't be given a user object");
}

LaunchHold::~LaunchHold() {
  if (object_ != nullptr) DRIVER(cuGraphReleaseUserObject)(graph_, object_, 1);
}

std::shared_ptr<void> LaunchHold::evict() {
  auto& holds = immortal<LaunchHolds>();
  const std::lock_guard lock(holds.mutex);
  return std::make_shared<LaunchHolds::ByNumber>(std::exchange(holds.by_number, {}));
}

}  // namespace unstick::objects
