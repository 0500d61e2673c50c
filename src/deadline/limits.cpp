#include "deadline/limits.hpp"

#include <atomic>
#include <map>
#include <set>
#include <vector>

#include "lost_work/tasks.hpp"
#include "options/settings.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"
#include "support/per_thread.hpp"

namespace unstick::deadline::limits {
namespace {

struct ForAll {
  void add(Length length) {
    const std::lock_guard lock(mutex);
    lengths.insert(length);
    least = *lengths.begin();
  }

  void remove(Length length) {
    const std::lock_guard lock(mutex);
    lengths.extract(length);
    least = *lengths.begin();
  }

  Mutex<LockKind::deadline_limits> mutex;
  std::multiset<Length> lengths{none};
  std::atomic<Length> least = none;
};

struct Begun {
  struct Deadline {
    Length length;
    bool is_for_all_threads;
  };

  ~Begun() {
    while (!stack.empty()) pop();
  }

  void pop() {
    if (stack.back().is_for_all_threads) immortal<ForAll>().remove(stack.back().length);
    stack.pop_back();
  }

  std::vector<Deadline> stack;
};

struct ForTasks {
  Length of(lost_work::tasks::Task task) {
    const std::lock_guard lock(mutex);
    if (task != lost_work::tasks::anyone) return stacks.contains(task) ? stacks[task].back() : none;
    Length longest{};
    for (const auto& [each, stack] : stacks) longest = std::max(longest, stack.back());
    return stacks.empty() ? none : longest;
  }

  Mutex<LockKind::deadline_limits> mutex;
  std::map<lost_work::tasks::Task, std::vector<Length>> stacks;
};

std::atomic<Length> shortest_begun = none;

void record_length(Length length) {
  for (Length least = shortest_begun;
       length < least && !shortest_begun.compare_exchange_weak(least, length);) {
  }
}

}  // namespace

Length current() {
  const auto& own = PerThread<Begun>::get().stack;
  const Length of_task =
      lost_work::tasks::are_followed() ? immortal<ForTasks>().of(lost_work::tasks::current()) : none;
  if (!own.empty() || of_task != none) return std::min(own.empty() ? none : own.back().length, of_task);
  const Length for_all = immortal<ForAll>().least;
  return for_all != none ? for_all : options::settings().deadline.value_or(none);
}

Length shortest() { return std::min(shortest_begun.load(), options::settings().deadline.value_or(none)); }

void begin(Length length, bool is_for_all_threads) {
  PerThread<Begun>::get().stack.push_back({length, is_for_all_threads});
  if (is_for_all_threads) immortal<ForAll>().add(length);
  record_length(length);
}

void begin_for(uint64_t task, Length length) {
  auto& tasks = immortal<ForTasks>();
  const std::lock_guard lock(tasks.mutex);
  tasks.stacks[task].push_back(length);
  record_length(length);
}

void end_for(uint64_t task) {
  auto& tasks = immortal<ForTasks>();
  const std::lock_guard lock(tasks.mutex);
  const auto found = tasks.stacks.find(task);
  if (found == tasks.stacks.end()) return;
  found->second.pop_back();
  if (found->second.empty()) tasks.stacks.erase(found);
}

bool end() {
  Begun& own = PerThread<Begun>::get();
  if (own.stack.empty()) return false;
  own.pop();
  return true;
}

}  // namespace unstick::deadline::limits
