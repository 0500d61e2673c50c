#include "deadline/limits.hpp"

#include <atomic>
#include <set>
#include <vector>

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

std::atomic<Length> shortest_begun = none;

}  // namespace

Length current() {
  const auto& own = PerThread<Begun>::get().stack;
  if (!own.empty()) return own.back().length;
  const Length for_all = immortal<ForAll>().least;
  return for_all != none ? for_all : options::settings().deadline.value_or(none);
}

Length shortest() { return std::min(shortest_begun.load(), options::settings().deadline.value_or(none)); }

void begin(Length length, bool is_for_all_threads) {
  PerThread<Begun>::get().stack.push_back({length, is_for_all_threads});
  if (is_for_all_threads) immortal<ForAll>().add(length);
  for (Length least = shortest_begun;
       length < least && !shortest_begun.compare_exchange_weak(least, length);) {
  }
}

bool end() {
  Begun& own = PerThread<Begun>::get();
  if (own.stack.empty()) return false;
  own.pop();
  return true;
}

}  // namespace unstick::deadline::limits
