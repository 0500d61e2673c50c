#include "support/loader_watch.hpp"

#include <pthread.h>

#include <ctime>
#include <memory>

#include "support/background.hpp"
#include "support/loader_lock.hpp"

namespace unstick {
namespace {

/// Zero once the clock's thread has ended.
std::chrono::nanoseconds time_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Ready once the loader's lock has been free.
std::future<void> probe_loader() {
  const auto probe = std::make_shared<std::packaged_task<void()>>(wait_for_loader_lock);
  std::future<void> passed = probe->get_future();
  start_in_background([probe] { (*probe)(); });
  return passed;
}

/// Looks are counted, since the clock runs on while the process is stopped.
bool is_deadlock(clockid_t processor_time, std::chrono::milliseconds patience,
                 const std::shared_future<void>& ended) {
  constexpr int looks = 100;
  const auto goes_on = [&] { return ended.wait_for(patience / looks) == std::future_status::timeout; };
  while (goes_on()) {
    const std::chrono::nanoseconds before = time_on(processor_time);
    const std::future<void> probe = probe_loader();
    int locked = 0;
    while (locked < looks && goes_on() &&
           probe.wait_for(std::chrono::seconds(0)) == std::future_status::timeout)
      ++locked;
    // A sleeping thread still runs the program's signal handlers.
    if (locked == looks && time_on(processor_time) - before < patience / looks) return true;
  }
  return false;
}

}  // namespace

LoaderWatch::LoaderWatch(std::chrono::milliseconds patience, std::function<void()> on_deadlock) {
  clockid_t processor_time = 0;
  pthread_getcpuclockid(pthread_self(), &processor_time);
  start_in_background([=, on_deadlock = std::move(on_deadlock), ended = ended_.get_future().share()] {
    if (is_deadlock(processor_time, patience, ended)) on_deadlock();
  });
}

}  // namespace unstick
