#pragma once

#include <condition_variable>
#include <mutex>
#include <shared_mutex>

#include "support/lock_order.hpp"

/// The standard mutexes. In the sanitizers' builds, each also ends the process if it is taken out of order.
namespace unstick {

#ifdef UNSTICK_CHECK_LOCK_ORDER

template <LockKind kind, class Plain>
class OrderedMutex {
 public:
  void lock() { check_lock_order(kind), plain_.lock(), count_lock(kind, 1); }
  void unlock() { count_lock(kind, -1), plain_.unlock(); }
  void lock_shared() { check_lock_order(kind), plain_.lock_shared(), count_lock(kind, 1); }
  void unlock_shared() { count_lock(kind, -1), plain_.unlock_shared(); }

  /// A try can't deadlock, so it may come in any order.
  bool try_lock() { return plain_.try_lock() && (count_lock(kind, 1), true); }

 private:
  Plain plain_;
};

using ConditionVariable = std::condition_variable_any;

#else

template <LockKind, class Plain>
using OrderedMutex = Plain;

using ConditionVariable = std::condition_variable;

#endif

template <LockKind kind>
using Mutex = OrderedMutex<kind, std::mutex>;
template <LockKind kind>
using SharedMutex = OrderedMutex<kind, std::shared_mutex>;
template <LockKind kind>
using RecursiveMutex = OrderedMutex<kind, std::recursive_mutex>;

}  // namespace unstick
