#pragma once

#include <sys/types.h>
#include <atomic>
#include <chrono>
#include <functional>

#include "support/mutex.hpp"

namespace unstick::driver {

/// A thread of unstick's own that calls the driver. No instance's exit handlers may run while such a thread
/// is inside the instance, so exit asks the thread to end, and waits for a while.
class BackgroundThread {
 public:
  /// `body` must return soon after `is_exiting`. The caller holds `mutex`. False if no thread could be
  /// started.
  bool start(std::function<void()> body);
  /// For the thread itself, which doesn't hold `mutex`. False if the process is exiting.
  bool sleep_for(std::chrono::microseconds time);

  bool was_tried() const { return process_ != 0; }

  Mutex<LockKind::background_thread>
      mutex;  ///< For what follows, and for whatever the owner shares with the thread.
  ConditionVariable changed;
  bool is_exiting = false;

 private:
  void stop();

  std::atomic<pid_t> process_ = 0;
  bool has_ended_ = false;
};

}  // namespace unstick::driver
