#include "driver/background_thread.hpp"

#include <unistd.h>

#include "driver/exit_handlers.hpp"
#include "support/background.hpp"

namespace unstick::driver {

bool BackgroundThread::start(std::function<void()> body) {
  process_ = getpid();
  exit_handlers::call_before([this] { stop(); });
  const bool has_started = start_in_background([this, body = std::move(body)] {
    body();
    const std::lock_guard lock(mutex);
    has_ended_ = true;
    changed.notify_all();
  });
  is_exiting = has_ended_ = !has_started;
  return has_started;
}

bool BackgroundThread::sleep_for(std::chrono::microseconds time) {
  std::unique_lock lock(mutex);
  return !changed.wait_for(lock, time, [&] { return is_exiting; });
}

void BackgroundThread::stop() {
  if (getpid() != process_) return;
  std::unique_lock lock(mutex);
  is_exiting = true;
  changed.notify_all();
  changed.wait_for(lock, std::chrono::seconds(10), [&] { return has_ended_; });
}

}  // namespace unstick::driver
