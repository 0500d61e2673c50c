#include "board/board.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "support.hpp"

namespace sim::board {
namespace {

struct Tripwire {
  std::string name;  ///< Empty for any call.
  uint64_t calls_left;
  Verdict verdict;
};

struct Script {
  std::mutex mutex;
  std::vector<Tripwire> tripwires;
};

// Relaxed, and the lock is taken only when armed: the board must not order threads that the program doesn't.
constexpr auto relaxed = std::memory_order_relaxed;
std::atomic<bool> armed = false;
std::atomic<size_t> current_lag = 16;
std::atomic<unsigned> current_seed = 0;
std::atomic<size_t> bytes_on_each_device = size_t{1} << 30;
std::atomic<size_t> bytes_of_each_context = 0;
std::atomic<const char*> spared_name = nullptr;
std::atomic<void (*)(std::string_view)> parameter_observer = nullptr;
std::array<std::atomic<int64_t>, static_cast<size_t>(Live::mapping) + 1> counts;

bool is_spared_thread() {
  const char* spared = spared_name.load(relaxed);
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return spared != nullptr && std::string_view(name.data()) == spared;
}

void arm(Tripwire tripwire) {
  auto& script = immortal<Script>();
  const std::lock_guard lock(script.mutex);
  script.tripwires.push_back(std::move(tripwire));
  armed.store(true, relaxed);
}

}  // namespace

void set_lag(size_t items) { current_lag.store(items, relaxed); }
size_t lag() { return current_lag.load(relaxed); }

void set_schedule_seed(unsigned seed) { current_seed.store(seed, relaxed); }
unsigned schedule_seed() { return current_seed.load(relaxed); }

void set_device_memory(size_t bytes) { bytes_on_each_device.store(bytes, relaxed); }
size_t device_memory() { return bytes_on_each_device.load(relaxed); }

void set_context_memory(size_t bytes) { bytes_of_each_context.store(bytes, relaxed); }
size_t memory_of_contexts() { return bytes_of_each_context.load(relaxed) * count(Live::context); }

void observe_parameters(void (*observer)(std::string_view)) { parameter_observer.store(observer, relaxed); }
void show_parameter(std::string_view name) {
  if (const auto observer = parameter_observer.load(relaxed)) observer(name);
}

void spare_threads_named(const char* name) { spared_name.store(name, relaxed); }

void fail_call(uint64_t nth, int error) { arm({"", nth, {.failure = error}}); }
void fault_at_call(uint64_t nth, int error) { arm({"", nth, {.fault = error}}); }

void fail_next(std::string_view name, int error, uint64_t calls) {
  for (uint64_t nth = 1; nth <= calls; ++nth) arm({std::string(name), nth, {.failure = error}});
}

void hold_next(std::string_view name, std::function<void()> meanwhile, int error) {
  arm({std::string(name), 1, {.failure = error, .meanwhile = std::move(meanwhile)}});
}

bool disarm() {
  auto& script = immortal<Script>();
  const std::lock_guard lock(script.mutex);
  script.tripwires.clear();
  return armed.exchange(false, relaxed);
}

Verdict begin_call(std::string_view name) {
  if (!armed.load(relaxed) || is_spared_thread()) return {};
  auto& script = immortal<Script>();
  const std::lock_guard lock(script.mutex);
  Verdict verdict;
  for (Tripwire& each : script.tripwires) {
    if (name.starts_with(each.name) && --each.calls_left == 0) verdict = each.verdict;
  }
  std::erase_if(script.tripwires, [](const Tripwire& each) { return each.calls_left == 0; });
  armed.store(!script.tripwires.empty(), relaxed);
  return verdict;
}

int64_t count(Live kind) { return add(kind, 0); }
int64_t add(Live kind, int64_t change) {
  return counts[static_cast<size_t>(kind)].fetch_add(change, relaxed);
}

}  // namespace sim::board
