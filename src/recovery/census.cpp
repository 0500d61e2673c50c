#include "recovery/census.hpp"

#include <unistd.h>

#include <filesystem>
#include <map>

#include "support/immortal.hpp"

namespace unstick::recovery::census {
namespace {

struct Census {
  std::mutex mutex;
  state::Tick last_taken = 0;
  std::map<std::string, state::Tick> born_after;  // By thread id.

  state::Tick birth_of(const std::string& thread) const {
    const auto known = born_after.find(thread);
    return known != born_after.end() ? known->second : last_taken;
  }
};

}  // namespace

void take(state::Tick now) {
  auto& census = immortal<Census>();
  const std::lock_guard lock(census.mutex);
  std::map<std::string, state::Tick> alive;
  try {
    for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
      const std::string thread = task.path().filename();
      alive.emplace(thread, census.birth_of(thread));
    }
  } catch (const std::filesystem::filesystem_error&) {
    return;  // Then new threads count as old, and are told too.
  }
  census.born_after = std::move(alive);
  census.last_taken = now;
}

state::Tick born_after() {
  auto& census = immortal<Census>();
  const std::lock_guard lock(census.mutex);
  return census.birth_of(std::to_string(gettid()));
}

}  // namespace unstick::recovery::census
