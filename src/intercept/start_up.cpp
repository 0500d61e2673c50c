#include "intercept/start_up.hpp"

#include <fmt/core.h>

#include "capture/writer.hpp"
#include "diagnose/trace.hpp"
#include "driver/environment.hpp"
#include "driver/exit_handlers.hpp"
#include "driver/instance_lifetime.hpp"
#include "driver/python_calls.hpp"
#include "driver/pytorch_changes.hpp"
#include "driver/pytorch_storages.hpp"
#include "intercept/calls/questions.hpp"
#include "intercept/exports.hpp"
#include "intercept/unseen_faults.hpp"
#include "lost_work/blocks.hpp"
#include "options/settings.hpp"
#include "report/deadlock.hpp"
#include "report/publish.hpp"
#include "slicing/stream_lock.hpp"
#include "support/keep_first.hpp"

namespace unstick::intercept {
namespace {

std::atomic<const driver::Failure*> why_broken = nullptr;

/// The driver works, but unstick can do nothing with it.
struct Unsupported : driver::Failure {
  explicit Unsupported(const std::string& why)
      : Failure(CUDA_ERROR_NOT_SUPPORTED,
                "this process is not protected and no option applies, since " + why) {}
};

/// An older driver lacks functions that unstick calls, some of them on the way to any launch.
void refuse_old_driver() {
  constexpr int oldest = 12'080;
  int version = 0;
  if (DRIVER(cuDriverGetVersion).in(driver::first())(&version) != CUDA_SUCCESS || version >= oldest) return;
  throw Unsupported(
      fmt::format("the NVIDIA driver is for CUDA {}.{}: install one for 12.8 (release 570) or later",
                  version / 1000, version % 1000 / 10));
}

/// A copy of a library that only forwards would share the sticky error, and the runtime's calls would pass
/// the shim by.
void refuse_forwarding_driver() {
  void* function = nullptr;
  DRIVER(cuGetProcAddress_v2).in(driver::first())("cuMemAlloc", &function, 12'000, 0, nullptr);
  if (function == nullptr) return;
  if (const std::optional<std::string> file = driver::library::other_file_with(function))
    throw Unsupported("libcuda.so.1 only forwards to " + *file + ", as it does on WSL2");
}

void load() {
  const LoaderWatch watch = report::end_on_deadlock("the first call to CUDA");
  report::check_writable(options::settings().report);
  if (const std::string& directory = options::settings().capture; !directory.empty())
    capture::check_writable(options::report_path(directory, getpid()));
  std::vector<const char*> names;
  for (const Export& each : all_exports()) names.push_back(each.name);
  driver::load_first(names);
  refuse_old_driver();
  refuse_forwarding_driver();
  if (options::settings().trace.value_or(false)) diagnose::trace::turn_on();
  if (options::settings().deadline) diagnose::trace::begin_timing();
  if (options::settings().fit) slicing::StreamLock::begin_to_count();
}

}  // namespace

// Threads that get here together all load the driver: see `driver::library::load`.
Mode start() {
  Mode was = Mode::starting;
  try {
    load();
    current_mode.compare_exchange_strong(was, Mode::running);
  } catch (const std::exception& failure) {
    const auto* of_driver = dynamic_cast<const driver::Failure*>(&failure);
    auto why = std::make_unique<driver::Failure>(
        of_driver != nullptr ? of_driver->code() : CUDA_ERROR_NOT_INITIALIZED, failure.what());
    keep_first(why_broken, std::move(why));
    if (current_mode.compare_exchange_strong(was, Mode::broken)) report::say(failure.what());
  }
  return current_mode;
}

const driver::Failure& start_up_failure() { return *why_broken; }

bool is_driver_unsupported() { return start_up_failure().code() == CUDA_ERROR_NOT_SUPPORTED; }

void after_first_init() {
  driver::environment::remember();
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork(nullptr, nullptr, [] {
      current_mode = Mode::forked;
      questions::is_driver_ending = true;
      driver::python_calls::after_fork();
      driver::pytorch::stop_watching_changes();
      driver::pytorch::stop_watching_refusals();
      lost_work::blocks::stop_following();
    });
    driver::exit_handlers::mark_first_instance();
    watch_exit();
    driver::exit_handlers::call_before([] { questions::is_driver_ending = true; });
  });
}

}  // namespace unstick::intercept
