#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace unstick::linalg {

/// Runs work on a new thread while this one waits, and takes calls back from it. Exceptions cross both ways.
class HelperThread {
 public:
  void run(const std::function<void()>& work) {
    std::packaged_task<void()> task(work);
    std::future<void> outcome = task.get_future();
    is_away_ = true;
    const std::jthread away([&] {
      task();
      const std::lock_guard lock(mutex_);
      is_away_ = false;
      changed_.notify_one();
    });
    for (std::unique_lock lock(mutex_);
         changed_.wait(lock, [&] { return call_.valid() || !is_away_; }), call_.valid();)
      std::exchange(call_, {})();
    outcome.get();
  }

  /// From either thread.
  void call_home(const std::function<void()>& call) {
    if (std::this_thread::get_id() == home_) return call();
    std::unique_lock lock(mutex_);
    call_ = std::packaged_task<void()>(call);
    std::future<void> outcome = call_.get_future();
    lock.unlock();
    changed_.notify_one();
    outcome.get();
  }

 private:
  const std::thread::id home_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::packaged_task<void()> call_;
  bool is_away_ = false;
};

}  // namespace unstick::linalg
