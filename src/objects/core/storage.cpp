#include "objects/core/storage.hpp"

#include <map>

#include "support/mutex.hpp"

namespace unstick::objects::storage {
namespace {

struct Value {
  void* value;
  driver::StorageDestructor destructor;
};

struct Stored {
  Mutex<LockKind::context_storage> mutex;
  std::map<std::pair<Context*, void*>, Value> values;
};

thread_local bool held_back = false;

void destroy(CUcontext driver_side, void* key, void* value) {
  auto& stored = immortal<Stored>();
  Context* context = held_back ? nullptr : registry<Context>().find_by_driver_handle(driver_side);
  if (context == nullptr) return;
  std::unique_lock lock(stored.mutex);
  const auto node = stored.values.extract({context, key});
  lock.unlock();
  if (node && node.mapped().destructor != nullptr)
    node.mapped().destructor(context->app_handle().value, key, value);
}

}  // namespace

CUresult put(Context& context, void* key, void* value, driver::StorageDestructor destructor) {
  const CUresult result = driver::put_in_storage(context.driver_handle(), key, value, destroy);
  auto& stored = immortal<Stored>();
  const std::lock_guard lock(stored.mutex);
  if (result == CUDA_SUCCESS) stored.values[{&context, key}] = {value, destructor};
  return result;
}

void mark_removed(Context& context, void* key) {
  auto& stored = immortal<Stored>();
  const std::lock_guard lock(stored.mutex);
  stored.values.erase({&context, key});
}

void forget(Context& context) {
  auto& stored = immortal<Stored>();
  const std::lock_guard lock(stored.mutex);
  std::erase_if(stored.values, [&](const auto& each) { return each.first.first == &context; });
}

void restore() {
  auto& stored = immortal<Stored>();
  const std::lock_guard lock(stored.mutex);
  for (const auto& [place, each] : stored.values) {
    if (!place.first->is_active()) continue;
    const CUresult result =
        driver::put_in_storage(place.first->driver_handle(), place.second, each.value, destroy);
    if (result != CUDA_SUCCESS) {
      throw driver::Failure(result, "storing the runtime's state returned " + driver::error_name(result));
    }
  }
}

HeldBack::HeldBack() { held_back = true; }
HeldBack::~HeldBack() { held_back = false; }

}  // namespace unstick::objects::storage
