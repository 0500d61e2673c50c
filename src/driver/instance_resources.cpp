#include "driver/instance_resources.hpp"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "driver/api.hpp"
#include "driver/free_pages.hpp"
#include "driver/reservation.hpp"
#include "support/bytes.hpp"
#include "support/immortal.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

#include "support/mutex.hpp"
#endif

namespace unstick::driver {
namespace {

using Destructor = void (*)(void*);

thread_local int setting_up = 0;

/// A thread may exit at any moment, so it reaches an instance's destructors only through a relay.
struct Relays {
  static constexpr size_t none = 128;

  SharedMutex<LockKind::thread_destructors> mutex;
  std::array<Destructor, none> targets{};
  size_t next = 0;  // Relays are used in rotation, so each is long idle before it serves again.

  size_t take(Destructor target) {
    const std::lock_guard lock(mutex);
    for (size_t tries = 0; tries < none; ++tries) {
      next = (next + 1) % none;
      if (targets[next] != nullptr) continue;
      targets[next] = target;
      return next;
    }
    return none;
  }

  void give_back(size_t relay) {
    const std::lock_guard lock(mutex);
    if (relay != none) targets[relay] = nullptr;
  }
};

[[gnu::noinline]] void run_relay(size_t relay, void* value) {
  auto& relays = immortal<Relays>();
  const std::shared_lock lock(relays.mutex);
  if (relays.targets[relay] != nullptr) relays.targets[relay](value);
}

template <size_t... relay>
constexpr std::array<Destructor, sizeof...(relay)> make_relays(std::index_sequence<relay...>) {
  return {[](void* value) { run_relay(relay, value); }...};
}

constexpr auto relay_functions = make_relays(std::make_index_sequence<Relays::none>());

Range whole_pages(Range range) {
  const auto page = static_cast<size_t>(getpagesize());
  const uint64_t start = range.start / page * page;
  return {start, round_up(range.end(), page) - start};
}

}  // namespace

InstanceResources::SettingUp::SettingUp() { ++setting_up; }
InstanceResources::SettingUp::~SettingUp() { --setting_up; }

void* InstanceResources::add_block(void* block) {
  const std::lock_guard lock(mutex_);
  // A block that is listed twice must have been freed by other code, and then so may any other block.
  if (block != nullptr && !blocks_.insert(block).second) blocks_are_certain_ = false;
  return block;
}

bool InstanceResources::remove_block(void* block) {
  if (block == nullptr) return true;
  const std::lock_guard lock(mutex_);
  blocks_.erase(block);
  return !holds_a_handle(block);
}

void InstanceResources::free_block(void* block) {
  if (remove_block(block)) is_retiring_ ? free_pages::free_block(block) : std::free(block);
}

bool InstanceResources::holds_a_handle(void* block) const {
  const auto next = std::lower_bound(handles_.begin(), handles_.end(), address_of(block));
  const bool holds = next != handles_.end() && *next - address_of(block) < malloc_usable_size(block);
#ifdef __SANITIZE_ADDRESS__
  if (holds) __lsan_ignore_object(block);
#endif
  return holds;
}

int InstanceResources::add_descriptor(int descriptor) {
  const std::lock_guard lock(mutex_);
  if (descriptor >= 0 && setting_up > 0) descriptors_.insert(descriptor);
  return descriptor;
}

void InstanceResources::remove_descriptor(int descriptor) {
  const std::lock_guard lock(mutex_);
  descriptors_.erase(descriptor);
}

void InstanceResources::add_mapping(Range range) {
  range = whole_pages(range);
  const std::lock_guard lock(mutex_);
  mappings_[range.start] = range.end();
}

void InstanceResources::remove_mapping(Range range) {
  range = whole_pages(range);
  const std::lock_guard lock(mutex_);
  auto each = mappings_.upper_bound(range.start);
  if (each != mappings_.begin() && std::prev(each)->second > range.start) --each;
  while (each != mappings_.end() && each->first < range.end()) {
    const auto [start, end] = *each;
    each = mappings_.erase(each);
    if (start < range.start) mappings_.emplace(start, range.start);
    if (end > range.end()) mappings_.emplace(range.end(), end);
  }
}

void InstanceResources::add_thread(pthread_t thread) {
  const std::lock_guard lock(mutex_);
  threads_.insert(thread);
}

bool InstanceResources::remove_thread(pthread_t thread) {
  const std::lock_guard lock(mutex_);
  return threads_.erase(thread) > 0 || !joined_.contains(thread);
}

int InstanceResources::create_key(pthread_key_t* key, Destructor destructor) {
  const size_t relay = destructor != nullptr ? immortal<Relays>().take(destructor) : Relays::none;
  const int error = pthread_key_create(key, relay != Relays::none ? relay_functions[relay] : destructor);
  if (error != 0) {
    immortal<Relays>().give_back(relay);
    return error;
  }
  const std::lock_guard lock(mutex_);
  keys_.emplace(*key, relay);
  keys_are_relayed_ &= destructor == nullptr || relay != Relays::none;
  return 0;
}

int InstanceResources::delete_key(pthread_key_t key) {
  std::unique_lock lock(mutex_);
  const auto node = keys_.extract(key);
  lock.unlock();
  if (node) immortal<Relays>().give_back(node.mapped());
  return pthread_key_delete(key);
}

void InstanceResources::begin_retirement(std::vector<uint64_t> handles) {
  std::sort(handles.begin(), handles.end());
  const std::lock_guard lock(mutex_);
  handles_ = std::move(handles);
  is_retiring_ = true;
}

bool InstanceResources::stop_threads() {
  // Without this library, pthread_cancel ends the process.
  static void* const unwinder = dlopen("libgcc_s.so.1", RTLD_NOW);
  std::unique_lock lock(mutex_);
  if (unwinder == nullptr || !keys_are_relayed_) return false;
  const std::set<pthread_t> running = threads_;
  std::vector<size_t> relays;
  for (auto& [key, relay] : keys_) relays.push_back(std::exchange(relay, Relays::none));
  lock.unlock();

  for (const size_t relay : relays) immortal<Relays>().give_back(relay);
  for (const pthread_t thread : running) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 5;
    pthread_cancel(thread);
    if (pthread_timedjoin_np(thread, nullptr, &deadline) != 0) return false;
    const std::lock_guard again(mutex_);
    joined_.insert(threads_.extract(thread));
  }
  return true;
}

void InstanceResources::release(const std::vector<Range>& kept) {
  for (const Range each : kept) remove_mapping(each);
  for (const Range each : reservation::all()) remove_mapping(each);
  const std::lock_guard lock(mutex_);
  for (const auto& [key, relay] : keys_) pthread_key_delete(key);
  for (const auto& [start, end] : mappings_) munmap(as_pointer(start), end - start);
  for (const int descriptor : descriptors_) close(descriptor);
  for (void* block : blocks_) {
    if (blocks_are_certain_ && !holds_a_handle(block)) free_pages::free_block(block);
  }
}

void InstanceResources::forget() {
  const std::lock_guard lock(mutex_);
  blocks_ = std::unordered_set<void*>();
  handles_ = std::vector<uint64_t>();
  descriptors_.clear();
  mappings_.clear();
  threads_.clear();
  joined_.clear();
  keys_.clear();
  blocks_are_certain_ = keys_are_relayed_ = true;
  is_retiring_ = false;
}

}  // namespace unstick::driver
