#include "driver/cublas_locks.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <set>

#include "driver/imports.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::driver::cublas_locks {
namespace {

thread_local bool has_failed = false;
std::atomic<bool (*)()> is_locker_cublas;

struct FailedThreads {
  /// Whether the mutex's owner has held it since before an error.
  bool may_have_leaked(pthread_mutex_t* wanted) const {
    const auto owner = locked_since.find(std::atomic_ref(wanted->__data.__owner));
    return owner != locked_since.end() && !owner->second.contains(wanted);
  }

  Mutex<LockKind::cublas_locks> mutex;
  std::map<pid_t, std::set<pthread_mutex_t*>> locked_since;  // Each thread's latest error.
};

/// `suspicions` counts the tries in a row at which the mutex seemed to have leaked.
bool take_over(pthread_mutex_t* wanted, int& suspicions) {
  // A routine that does unlock has done so long before this many tries.
  constexpr int enough = 100;
  auto& failed = immortal<FailedThreads>();
  const std::lock_guard guard(failed.mutex);
  suspicions = failed.may_have_leaked(wanted) ? suspicions + 1 : 0;
  const std::atomic_ref owner(wanted->__data.__owner);
  if (suspicions < (owner == gettid() ? 1 : enough)) return false;
  owner = gettid();
  return true;
}

int wait_briefly(pthread_mutex_t* wanted) {
  constexpr long second = 1'000'000'000;
  timespec until{};
  clock_gettime(CLOCK_MONOTONIC, &until);
  const long nanoseconds = until.tv_nsec + second / 100;
  until = {until.tv_sec + nanoseconds / second, nanoseconds % second};
  return pthread_mutex_clocklock(wanted, CLOCK_MONOTONIC, &until);
}

int lock_or_take_over(pthread_mutex_t* wanted) noexcept {
  int result = pthread_mutex_trylock(wanted);
  for (int suspicions = 0; result == EBUSY || result == ETIMEDOUT;)
    result = take_over(wanted, suspicions) ? 0 : wait_briefly(wanted);
  if (result == 0 && has_failed) {
    auto& failed = immortal<FailedThreads>();
    const std::lock_guard guard(failed.mutex);
    failed.locked_since[wanted->__data.__owner].insert(wanted);
  }
  return result;
}

int lock_in_any_code(pthread_mutex_t* wanted) noexcept {
  if (const int result = has_failed ? EBUSY : pthread_mutex_trylock(wanted); result != EBUSY) return result;
  return is_locker_cublas.load()() ? lock_or_take_over(wanted) : pthread_mutex_lock(wanted);
}

void interpose(const LoadedObject& object) {
  const Import hook{"pthread_mutex_lock", is_shared_library(object) ? lock_or_take_over : lock_in_any_code};
  rebind(object.base, object.dynamic_section, {&hook, 1});
}

}  // namespace

void watch(const LoadedObject& cublas) { interpose(cublas); }

void expect_leak(const LoadedObject& holder, bool (*is_cublas_calling)()) {
  // The question allocates, so it can't be asked from inside an allocator.
  if (holder.has_function([](std::string_view name) { return name == "malloc"; })) return;
  auto& failed = immortal<FailedThreads>();
  const std::lock_guard guard(failed.mutex);
  failed.locked_since[gettid()].clear();
  has_failed = true;
  is_locker_cublas = is_cublas_calling;
  interpose(holder);
}

}  // namespace unstick::driver::cublas_locks
