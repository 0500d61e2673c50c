#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace unstick {

/// A mutex that is held for moments and seldom wanted twice. Unlocking it is a plain store, so unlike
/// `std::mutex` it doesn't wait for what was written under it to reach the cache.
class BriefLock {
 public:
  void lock() {
    for (int tries = 0; is_held_.exchange(true, std::memory_order_acquire); ++tries) {
      // Sleeping lets a holder of lower priority run.
      if (tries > 100) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
  void unlock() { is_held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> is_held_ = false;
};

}  // namespace unstick
