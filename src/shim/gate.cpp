#include "shim/gate.hpp"

#include <pthread.h>

#include <mutex>

#include "options/settings.hpp"
#include "recovery/door.hpp"
#include "recovery/keeper.hpp"
#include "recovery/recovery.hpp"
#include "report/publish.hpp"
#include "shim/lookup.hpp"
#include "state/kernel_writes.hpp"
#include "state/program.hpp"
#include "state/thread.hpp"

namespace unstick::shim {
namespace {

std::atomic<CUresult> why_broken = CUDA_SUCCESS;

void load() {
  report::check_writable(options::settings().report);
  std::vector<const char*> names;
  for (const Export& each : all_exports()) names.push_back(each.name);
  driver::load_first(names);
}

CUresult run_inside(Needs needs, bool is_nested, FunctionRef<CUresult()> body) {
  const auto catch_up = [] {
    state::Thread::self().catch_up();
    return CUDA_SUCCESS;
  };
  if (const CUresult error = recovery::stranded_error(); error != CUDA_SUCCESS && !is_nested) [[unlikely]] {
    if (needs == Needs::state) return error;
    caught(catch_up);
    return caught(body);
  }
  return caught([&] {
    if (!is_nested) catch_up();
    return body();
  });
}

void after_good_wait() {
  state::kernel_writes::after_good_wait();
  state::Pool::after_good_wait();
}

/// Memory that unstick holds for its own reasons must not make a call fail.
bool make_room() {
  const bool has_retired = recovery::keeper::finish_retiring();
  const recovery::Visit visit;
  return state::release_idle_memory() || has_retired;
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
    why_broken = of_driver != nullptr ? of_driver->code() : CUDA_ERROR_NOT_INITIALIZED;
    if (detail::mode.compare_exchange_strong(was, Mode::broken)) report::say(failure.what());
  }
  return detail::mode;
}

CUresult start_up_error() { return why_broken; }

void note_initialised() {
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork(nullptr, nullptr, [] { detail::mode = Mode::forked; }); });
}

CUresult caught(FunctionRef<CUresult()> body) {
  try {
    return body();
  } catch (const driver::Failure& failure) {
    return failure.code();
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& failure) {
    report::say(std::string("internal error: ") + failure.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

CUresult guarded(Site& site, Needs needs, FunctionRef<CUresult()> body) {
  // Other threads may fault each new instance before this one gets its turn.
  constexpr int most_tries = 16;
  for (int tries = 1;; ++tries) {
    CUresult result = CUDA_SUCCESS;
    driver::Generation seen = 0;
    {
      const recovery::Visit visit;
      seen = driver::generation();
      result = run_inside(needs, visit.is_nested(), body);
      if (visit.is_nested() || site.told) return result;
      if (site.waited) caught([] { return after_good_wait(), CUDA_SUCCESS; });
    }
    if (site.waited) [[unlikely]] {
      caught([] { return recovery::note_good_wait(), CUDA_SUCCESS; });
      return result;
    }
    if (result == CUDA_ERROR_OUT_OF_MEMORY && tries < most_tries) [[unlikely]] {
      if (caught([] { return make_room() ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY; }) == CUDA_SUCCESS)
        continue;
    }
    if (!driver::is_sticky(result)) [[likely]] {
      return result;
    }
    const auto recover = [&] { return recovery::recover(seen, result) ? CUDA_SUCCESS : result; };
    if (tries == most_tries || caught(recover) != CUDA_SUCCESS) return result;
  }
}

}  // namespace unstick::shim
