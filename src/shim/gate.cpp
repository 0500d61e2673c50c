#include "shim/gate.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <mutex>

#include "driver/environment.hpp"
#include "driver/exit_handlers.hpp"
#include "launch/pacer.hpp"
#include "launch/progress.hpp"
#include "launch/trace.hpp"
#include "launch/turn.hpp"
#include "options/settings.hpp"
#include "recovery/door.hpp"
#include "recovery/keeper.hpp"
#include "recovery/recovery.hpp"
#include "report/publish.hpp"
#include "shim/complaints.hpp"
#include "shim/lookup.hpp"
#include "shim/memory.hpp"
#include "shim/telling.hpp"
#include "shim/unseen_faults.hpp"
#include "state/captures.hpp"
#include "state/event_times.hpp"
#include "state/program.hpp"
#include "state/stopper.hpp"
#include "state/thread.hpp"

namespace unstick::shim {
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
  report::check_writable(options::settings().report);
  std::vector<const char*> names;
  for (const Export& each : all_exports()) names.push_back(each.name);
  driver::load_first(names);
  refuse_old_driver();
  refuse_forwarding_driver();
  if (options::settings().trace.value_or(false)) launch::trace::turn_on();
  if (options::settings().deadline) launch::trace::begin_timing();
  if (options::settings().fit) launch::Turn::begin_to_count();
}

/// For the exception that is being handled.
[[gnu::cold]] CUresult code_of_exception() {
  try {
    throw;
  } catch (const driver::Failure& failure) {
    return failure.code();
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& failure) {
    report::say(std::string("internal error: ") + failure.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

[[gnu::cold]] CUresult run_stranded(Needs needs, FunctionRef<CUresult()> body) {
  if (needs == Needs::state) return recovery::stranded_error();
  caught([] { return state::Thread::self().catch_up(), CUDA_SUCCESS; });
  return body();
}

/// A program may upload on the legacy stream and never wait for it again. That would count as lost work at
/// any later fault.
void confirm_legacy_work() {
  state::Context* context = state::Thread::self().active_context();
  if (context == nullptr) return;
  state::Timeline& legacy = *context->schedule.legacy;
  if (!state::is_unfinished(legacy, legacy.last_effect.get())) return;
  const std::shared_lock no_new_captures(state::captures::gate());
  const launch::StreamWait wait(legacy);
  if (!state::captures::any_open() && DRIVER(cuStreamQuery)(CU_STREAM_LEGACY) == CUDA_SUCCESS)
    wait.succeeded();
}

void after_good_wait() {
  confirm_legacy_work();
  state::event_times::after_good_wait();
  state::Pool::after_good_wait();
  launch::Pacer::after_good_wait();
}

struct Attempt {
  CUresult result = CUDA_SUCCESS;
  driver::Generation seen = 0;
  bool is_final = false;
};

[[gnu::always_inline]] inline Attempt attempt(Site& site, Needs needs, FunctionRef<CUresult()> body) {
  const recovery::Visit visit;
  Attempt made{.seen = driver::generation()};
  try {
    if (visit.is_nested()) [[unlikely]] {
      made.result = body();
    } else if (recovery::stranded_error() != CUDA_SUCCESS) [[unlikely]] {
      made.result = run_stranded(needs, body);
    } else {
      state::Thread::self().catch_up();
      made.result = launch::tracker().last_fault() == 0 ? body() : after_fault(site, body);
    }
  } catch (const std::exception&) {
    made.result = code_of_exception();
  }
  made.is_final = visit.is_nested() || site.told;
  if (site.waited && !made.is_final) caught([] { return after_good_wait(), CUDA_SUCCESS; });
  return made;
}

/// Memory that unstick holds for its own reasons must not make a call fail.
bool make_room() {
  bool has_released = false;
  {
    const recovery::Visit visit;
    state::Thread::self().catch_up();
    has_released = recovery::stranded_error() == CUDA_SUCCESS && reclaim_all();
    has_released |= state::release_idle_memory();
  }
  return recovery::keeper::release_memory() || has_released;
}

[[gnu::noinline]] CUresult follow_up(Attempt last, Site& site, Needs needs, FunctionRef<CUresult()> body) {
  // Other threads may fault each new instance before this one gets its turn.
  constexpr int most_tries = 16;
  const auto has_cleared_the_way = [&] {
    if (last.result == CUDA_ERROR_OUT_OF_MEMORY) return make_room();
    if (!driver::is_sticky(last.result)) return false;
    if (recovery::pending_restart() == recovery::Restart::due)
      return !site.ends_context && recovery::restart();
    return recovery::recover(last.seen, last.result);
  };
  for (int tries = 1; !last.is_final; ++tries, last = attempt(site, needs, body)) {
    if (site.waited) caught([] { return recovery::note_good_wait(), CUDA_SUCCESS; });
    if (site.waited || tries == most_tries ||
        caught([&] { return has_cleared_the_way() ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN; }) != CUDA_SUCCESS)
      break;
    site.refusal = nullptr;
  }
  if (last.result == CUDA_SUCCESS || site.told) return last.result;
  if (driver::is_sticky(last.result)) {
    last.result = state::stopper::as_told(last.result, last.seen);
    site.refusal = nullptr;
  }
  if (!last.is_final) caught([&] { return complain(site, last.result), CUDA_SUCCESS; });
  return last.result;
}

/// A program that is exiting asks about devices, and changes its current context, too. So those calls restart
/// the GPU only if they meet the error.
bool needs_working_gpu(const Site& site, Needs needs) {
  const std::string_view name = site.symbol.name();
  return !site.ends_context &&
         (needs == Needs::state || name == "cuDevicePrimaryCtxRetain" || !name.starts_with("cu"));
}

[[gnu::cold, gnu::noinline]] CUresult guarded_around_restart(Site& site, Needs needs,
                                                             FunctionRef<CUresult()> body) {
  if (recovery::pending_restart() == recovery::Restart::due && needs_working_gpu(site, needs) &&
      !recovery::is_inside())
    caught([] { return recovery::restart(), CUDA_SUCCESS; });
  const CUresult result = follow_up(attempt(site, needs, body), site, needs, body);
  if (result == CUDA_SUCCESS && site.is_work)
    caught([] { return recovery::announce_restart(), CUDA_SUCCESS; });
  return result;
}

}  // namespace

// Threads that get here together all load the driver: see `driver::library::load`.
Mode detail::start() {
  Mode was = Mode::starting;
  try {
    load();
    detail::mode.compare_exchange_strong(was, Mode::running);
  } catch (const std::exception& failure) {
    const auto* of_driver = dynamic_cast<const driver::Failure*>(&failure);
    auto why = std::make_unique<driver::Failure>(
        of_driver != nullptr ? of_driver->code() : CUDA_ERROR_NOT_INITIALIZED, failure.what());
    if (const driver::Failure* earlier = nullptr; why_broken.compare_exchange_strong(earlier, why.get()))
      std::ignore = why.release();
    if (detail::mode.compare_exchange_strong(was, Mode::broken)) report::say(failure.what());
  }
  return detail::mode;
}

const driver::Failure& start_up_failure() { return *why_broken; }

bool is_driver_unsupported() { return start_up_failure().code() == CUDA_ERROR_NOT_SUPPORTED; }

void note_initialised() {
  driver::environment::remember();
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork(nullptr, nullptr, [] { detail::mode = Mode::forked; });
    driver::exit_handlers::mark_first_instance();
    watch_exit();
  });
}

CUresult caught(FunctionRef<CUresult()> body) {
  try {
    return body();
  } catch (const std::exception&) {
    return code_of_exception();
  }
}

CUresult guarded(Site& site, Needs needs, FunctionRef<CUresult()> body) {
  if (recovery::pending_restart() != recovery::Restart::none) [[unlikely]] {
    return guarded_around_restart(site, needs, body);
  }
  const Attempt first = attempt(site, needs, body);
  if (first.result == CUDA_SUCCESS && !site.waited) [[likely]] {
    return CUDA_SUCCESS;
  }
  return follow_up(first, site, needs, body);
}

}  // namespace unstick::shim
