#include "driver/instance.hpp"

#include <elf.h>

#include "driver/belongings.hpp"
#include "driver/call.hpp"
#include "driver/exit_handlers.hpp"
#include "driver/reservation.hpp"
#include "driver/stand_ins.hpp"
#include "support/immortal.hpp"

namespace unstick::driver {
namespace {

/// The instances that have not been unloaded.
struct Loaded {
  std::mutex mutex;
  std::map<const Instance*, std::unique_ptr<Instance>> all;

  Instance& add(library::Copy copy) {
    auto made = std::make_unique<Instance>(std::move(copy));
    const Instance* key = made.get();
    return *all.emplace(key, std::move(made)).first->second;
  }
};

}  // namespace

Instance::Instance(library::Copy copy) : copy_(std::move(copy)), base_(library::base_of(copy_.handle)) {
  for (const library::Segment& each : library::segments_of(copy_.handle)) {
    if ((each.flags & PF_X) != 0) code_ = {each.start, each.size};
  }
}

Instance& Instance::load() {
  library::Copy copy = library::load_copy();
  Belongings* belongings = stand_ins::attach(copy.handle);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  Instance& instance = loaded.add(std::move(copy));
  instance.belongings_ = belongings;
  return instance;
}

void Instance::start() {
  const Belongings::SettingUp setting_up;
  const reservation::Starting starting;
  DRIVER(cuInit).in(*this).or_throw(0);
}

void Instance::begin_retirement(std::vector<uint64_t> handles) {
  // The first instance has run unwatched, so that a program with no fault pays nothing.
  if (this == &first()) belongings_ = stand_ins::attach(copy_.handle);
  if (belongings_ != nullptr) belongings_->begin_retirement(std::move(handles));
}

void Instance::finish_retirement(const std::vector<Range>& kept) {
  if (belongings_ == nullptr) return;
  if (this == &first() || is_pinned_ || !belongings_->stop_threads())
    return stand_ins::detach(copy_.handle, *belongings_);
  if (!exit_handlers::unloading([&] { return library::unload(copy_); }))
    return stand_ins::detach(copy_.handle, *belongings_);
  belongings_->release(kept);
  stand_ins::detach(nullptr, *belongings_);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  loaded.all.erase(this);
}

void load_first(std::span<const char* const> symbols) {
  void* handle = library::load(symbols);
  auto& loaded = immortal<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  if (detail::first != nullptr) return;
  detail::current = &loaded.add({handle, {}});
  detail::first = detail::current.load();
}

void make_current(Instance& instance) {
  detail::current = &instance;
  ++detail::generation;
}

}  // namespace unstick::driver
