#pragma once

#include <chrono>
#include <functional>
#include <future>

namespace unstick {

/// Watches the thread that makes it, and that must destroy it. If that thread sleeps through a whole
/// `patience` in which the dynamic loader's lock is never free, another thread calls `on_deadlock`.
///
/// Nothing says who holds that lock or who waits for it, so `patience` must be longer than any other sleep.
class LoaderWatch {
 public:
  LoaderWatch(std::chrono::milliseconds patience, std::function<void()> on_deadlock);
  LoaderWatch(const LoaderWatch&) = delete;
  LoaderWatch& operator=(const LoaderWatch&) = delete;
  ~LoaderWatch() { ended_.set_value(); }

 private:
  std::promise<void> ended_;
};

}  // namespace unstick
