#include "driver/instance_lifetime.hpp"

#include <elf.h>

#include "driver/call.hpp"
#include "driver/exit_handlers.hpp"
#include "driver/instance_resources.hpp"
#include "driver/libc_hooks.hpp"
#include "driver/reservation.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver {
namespace {

/// The instances that have not been unloaded.
struct Loaded {
  Mutex<LockKind::instances> mutex;
  std::map<const Instance*, std::unique_ptr<Instance>> all;

  Instance& add(library::Copy copy) {
    auto made = std::make_unique<Instance>(std::move(copy));
    const Instance* key = made.get();
    return *all.emplace(key, std::move(made)).first->second;
  }
};

}  // namespace

Instance& load_another() {
  library::Copy copy = library::load_copy();
  InstanceResources* resources = libc_hooks::attach(copy.handle);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  Instance& instance = loaded.add(std::move(copy));
  instance.resources = resources;
  return instance;
}

void start(Instance& instance) {
  const InstanceResources::SettingUp setting_up;
  const reservation::Starting starting;
  DRIVER(cuInit).in(instance).or_throw(0);
}

void begin_retirement(Instance& instance, std::vector<uint64_t> handles) {
  // The first instance has run unwatched, so that a program with no fault pays nothing.
  if (&instance == &first()) instance.resources = libc_hooks::attach(instance.copy.handle);
  if (instance.resources != nullptr) instance.resources->begin_retirement(std::move(handles));
}

bool stays_loaded(const Instance& instance) { return &instance == &first() || instance.is_pinned; }

void finish_retirement(Instance& instance, const std::vector<Range>& kept) {
  if (instance.resources == nullptr) return;
  if (stays_loaded(instance) || !instance.resources->stop_threads())
    return libc_hooks::detach(instance.copy.handle, *instance.resources);
  if (!exit_handlers::unloading([&] { return library::unload(instance.copy); }))
    return libc_hooks::detach(instance.copy.handle, *instance.resources);
  instance.resources->release(kept);
  libc_hooks::detach(nullptr, *instance.resources);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  loaded.all.erase(&instance);
}

void load_first(std::span<const char* const> symbols) {
  void* handle = library::load(symbols);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  if (detail::first != nullptr) return;
  detail::current = &loaded.add({handle, {}});
  detail::first = detail::current.load();
}

}  // namespace unstick::driver
