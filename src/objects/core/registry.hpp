#pragma once

#include <array>
#include <memory>
#include <unordered_map>
#include <vector>

#include "objects/core/handles.hpp"
#include "objects/core/object.hpp"
#include "support/function_ref.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"
#include "support/per_thread.hpp"
#include "support/slots.hpp"

namespace unstick::objects {

/// The live objects of one type, by app handle. The registry owns them, and translates handles both ways.
///
/// Nearly every call looks a handle up, so each thread caches its answers, and any removal empties all the
/// caches. A handle that is not listed passes through unchanged, for the driver to judge. Going from a driver
/// handle to an app handle takes a search, but few calls need that.
template <class T>
class Registry {
 public:
  using Handle = typename T::Handle;

  /// Null for a handle that unstick never saw made. A repeated look-up by one thread takes no lock.
  [[gnu::always_inline]] T* find(AppHandle<Handle> app_side) {
    Cached& cached = PerThread<Cache>::get()[cache_slot_of(address_of(app_side.value))];
    const uint64_t removals = removals_.load(std::memory_order_acquire);
    if (cached.handle == app_side.value && cached.removals == removals) return cached.object;
    return find_and_cache(app_side, removals, cached);
  }

  std::shared_ptr<T> share(AppHandle<Handle> app_side) {
    const std::shared_lock lock(mutex_);
    const auto found = objects_.find(app_side.value);
    return found != objects_.end() ? found->second : nullptr;
  }

  Handle driver_handle_for(AppHandle<Handle> app_side) {
    T* object = handles_differ() ? find(app_side) : nullptr;
    return object != nullptr ? object->driver_handle() : app_side.value;
  }

  /// Searches all the objects.
  T* find_by_driver_handle(Handle driver_side) {
    const std::shared_lock lock(mutex_);
    for (const auto& each : objects_) {
      if (each.second->is_built_as(driver_side)) return each.second.get();
    }
    return nullptr;
  }

  AppHandle<Handle> app_handle_for(Handle driver_side) {
    const T* object =
        handles_differ() && driver_side != nullptr ? find_by_driver_handle(driver_side) : nullptr;
    return object != nullptr ? object->app_handle() : AppHandle{driver_side};
  }

  T& add(std::shared_ptr<T> object) {
    Handle& handle = object->app_handle_.value;
    handle =
        as_pointer<Handle>(handles::claim(address_of(handle != nullptr ? handle : object->driver_handle())));
    return list(std::move(object));
  }

  std::shared_ptr<T> remove(const T& object) {
    std::shared_ptr<T> owner = unlist(object);
    if (owner) handles::give_up(address_of(object.app_handle().value));
    return owner;
  }

  void remove_if(FunctionRef<bool(const T&)> is_gone) {
    const std::lock_guard lock(mutex_);
    std::erase_if(objects_, [&](const auto& each) {
      if (!is_gone(*each.second)) return false;
      handles::give_up(address_of(each.first));
      return true;
    });
    ++removals_;
  }

  /// Unlists the object before the driver frees its handle, which another thread may be given at once.
  /// An object that the current instance never needed costs no call.
  CUresult destroy(AppHandle<Handle> app_side, FunctionRef<CUresult(Handle)> in_driver,
                   FunctionRef<void(T&)> then) {
    T* object = find(app_side);
    if (object == nullptr) return in_driver(app_side.value);
    // If the driver refuses, the program still holds the value. Unless the value is the driver's own for this
    // object, another thread could have been given it meanwhile, so the value stays claimed.
    const bool stays_claimed = !object->is_built_as(app_side.value);
    std::shared_ptr<T> owner = stays_claimed ? unlist(*object) : remove(*object);
    const CUresult result = object->is_built() ? in_driver(object->driver_handle()) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS) {
      if (stays_claimed) handles::give_up(address_of(app_side.value));
      then(*object);
    } else if (stays_claimed) {
      list(std::move(owner));
    } else {
      add(std::move(owner));
    }
    return result;
  }

  std::vector<std::shared_ptr<T>> all() {
    const std::shared_lock lock(mutex_);
    std::vector<std::shared_ptr<T>> objects;
    objects.reserve(objects_.size());
    for (const auto& each : objects_) objects.push_back(each.second);
    return objects;
  }

 private:
  struct Cached {
    Handle handle = nullptr;
    T* object = nullptr;
    uint64_t removals = 0;
  };
  using Cache = std::array<Cached, cache_slots>;

  [[gnu::noinline]] T* find_and_cache(AppHandle<Handle> app_side, uint64_t removals, Cached& cached) {
    const std::shared_lock lock(mutex_);
    const auto found = objects_.find(app_side.value);
    if (found == objects_.end()) return nullptr;
    cached = {app_side.value, found->second.get(), removals};
    return cached.object;
  }

  T& list(std::shared_ptr<T> object) {
    const Handle handle = object->app_handle().value;
    const std::lock_guard lock(mutex_);
    return *objects_.emplace(handle, std::move(object)).first->second;
  }

  std::shared_ptr<T> unlist(const T& object) {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(object.app_handle().value);
    if (found == objects_.end() || found->second.get() != &object) return nullptr;
    ++removals_;
    return std::move(objects_.extract(found).mapped());
  }

  SharedMutex<LockKind::registry> mutex_;
  std::unordered_map<Handle, std::shared_ptr<T>> objects_;
  std::atomic<uint64_t> removals_ = 0;
};

template <class T>
[[gnu::always_inline]] inline Registry<T>& registry() {
  return immortal<Registry<T>>();
}

}  // namespace unstick::objects
