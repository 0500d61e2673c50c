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

bool is_loader_locked_for(std::chrono::milliseconds time) {
  const auto probe = std::make_shared<std::packaged_task<void()>>(wait_for_loader_lock);
  const std::future<void> passed = probe->get_future();
  return start_in_background([probe] { (*probe)(); }) && passed.wait_for(time) == std::future_status::timeout;
}

}  // namespace

LoaderWatch::LoaderWatch(std::chrono::milliseconds patience, std::function<void()> on_deadlock) {
  clockid_t processor_time = 0;
  pthread_getcpuclockid(pthread_self(), &processor_time);
  start_in_background([=, on_deadlock = std::move(on_deadlock), ended = ended_.get_future().share()] {
    const auto goes_on = [&] { return ended.wait_for(patience / 100) == std::future_status::timeout; };
    while (goes_on()) {
      const std::chrono::nanoseconds before = time_on(processor_time);
      // A sleeping thread still runs the program's signal handlers.
      if (is_loader_locked_for(patience) && time_on(processor_time) - before < patience / 100 && goes_on())
        return on_deadlock();
    }
  });
}

}  // namespace unstick
