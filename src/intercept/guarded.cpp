#include "intercept/guarded.hpp"

#include <fmt/core.h>
#include <pthread.h>

#include <mutex>

#include "deadline/kernel_killer.hpp"
#include "driver/call_gate.hpp"
#include "intercept/call_errors.hpp"
#include "intercept/calls/memory.hpp"
#include "intercept/first_try.hpp"
#include "lost_work/blocks.hpp"
#include "lost_work/in_place.hpp"
#include "lost_work/progress.hpp"
#include "objects/code/variable_memory.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/event_times.hpp"
#include "objects/core/thread.hpp"
#include "objects/program.hpp"
#include "recovery/lost_tensors.hpp"
#include "recovery/runtime.hpp"
#include "slicing/pacer.hpp"

namespace unstick::intercept {
namespace {

/// A program may upload on the legacy stream and never wait for it again. That would count as lost work at
/// any later fault.
void confirm_legacy_work() {
  objects::Context* context = objects::Thread::self().active_context();
  if (context == nullptr) return;
  objects::Timeline& legacy = *context->progress.legacy;
  if (!objects::is_unfinished(legacy, legacy.last_effect.get())) return;
  const std::shared_lock no_new_captures(objects::captures::gate());
  const lost_work::StreamWait wait(legacy);
  if (!objects::captures::any_open() && DRIVER(cuStreamQuery)(CU_STREAM_LEGACY) == CUDA_SUCCESS)
    wait.succeeded();
}

/// Memory that unstick holds for its own reasons must not make a call fail.
bool make_room() {
  bool has_released = false;
  {
    const driver::CallScope scope;
    objects::Thread::self().catch_up();
    has_released = recovery::runtime().stranded_error() == CUDA_SUCCESS && reclaim_all();
    has_released |= objects::release_idle_memory();
  }
  if (!recovery::runtime().worker.make_room()) return has_released;
  // An instance that has just ended may have been the last to let go of a module.
  const driver::CallScope scope;
  objects::Thread::self().catch_up();
  objects::VariableMemory::collect();
  return true;
}

/// Other calls are made under all kinds of locks.
void run_hooks(const Site& site, CUresult result) {
  if (!(site.is_work || site.waited || site.is_lost_work_error) || driver::is_in_call()) return;
  if (site.is_work && recovery::lost_tensors::is_install_due()) recovery::lost_tensors::install();
  recovery::lost_tensors::watch_try_blocks();
  if (site.waited) recovery::lost_tensors::catch_up_on_watch();
  const bool is_seen = site.is_lost_work_error && lost_work::Queuer::self().marks.carried == 0;
  if (is_seen) lost_work::task_errors::take();
  if (!is_seen && !lost_work::tracker().is_cut_due()) return;
  if (const std::optional<std::string> failure = recovery::lost_tensors::search(is_seen))
    recovery::runtime().give_up(driver::is_sticky(result) ? result : CUDA_ERROR_LAUNCH_FAILED, *failure);
}

/// A program that is exiting asks about devices, and changes its current context, too. So those calls restart
/// the GPU only if they meet the error.
bool needs_working_gpu(const Site& site, Needs needs) {
  const std::string_view name = site.symbol.name();
  return !site.ends_context &&
         (needs == Needs::state || name == "cuDevicePrimaryCtxRetain" || !name.starts_with("cu"));
}

}  // namespace

CUresult detail::run_stranded(Needs needs, FunctionRef<CUresult()> body) {
  if (needs == Needs::state) return recovery::runtime().stranded_error();
  caught([] { return objects::Thread::self().catch_up(), CUDA_SUCCESS; });
  return body();
}

void detail::after_good_wait(const Site& site) {
  // An allocator polls events in the middle of an operation.
  if (lost_work::blocks::are_followed() && site.symbol.name() != std::string_view("cuEventQuery")) {
    lost_work::blocks::record_good_wait();
    lost_work::in_place::record_progress();
  }
  confirm_legacy_work();
  objects::event_times::after_good_wait();
  objects::Pool::after_good_wait();
  slicing::Pacer::after_good_wait();
}

[[gnu::noinline]] CUresult detail::follow_up(Attempt last, Site& site, Needs needs,
                                             FunctionRef<CUresult()> body) {
  // Other threads may fault each new instance before this thread can use it.
  constexpr int most_tries = 16;
  bool has_made_room = false;
  const auto has_cleared_the_way = [&] {
    // Finding nothing to release proves little at first: another thread may have released it since the call.
    if (last.result == CUDA_ERROR_OUT_OF_MEMORY) {
      const bool is_first = !std::exchange(has_made_room, true);
      return make_room() || is_first;
    }
    if (!driver::is_sticky(last.result)) return false;
    if (recovery::runtime().pending_restart() == recovery::Restart::due)
      return !site.ends_context && recovery::runtime().restart();
    return recovery::runtime().recover(last.seen, last.result);
  };
  for (int tries = 1; !last.is_final; ++tries, last = attempt(site, needs, body)) {
    if (site.waited) caught([] { return recovery::runtime().drill_if_due(), CUDA_SUCCESS; });
    if (site.waited || tries == most_tries ||
        caught([&] { return has_cleared_the_way() ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN; }) != CUDA_SUCCESS)
      break;
    site.refusal = nullptr;
  }
  if (lost_work::blocks::are_followed()) caught([&] { return run_hooks(site, last.result), CUDA_SUCCESS; });
  if (last.result == CUDA_SUCCESS || site.is_lost_work_error) return last.result;
  if (driver::is_sticky(last.result)) {
    last.result = deadline::kernel_killer::as_reported(last.result, last.seen);
    site.refusal = nullptr;
  }
  if (!last.is_final) caught([&] { return report_call_error(site, last.result), CUDA_SUCCESS; });
  return last.result;
}

[[gnu::noinline]] CUresult detail::guarded_around_restart(Site& site, Needs needs,
                                                          FunctionRef<CUresult()> body) {
  if (recovery::runtime().pending_restart() == recovery::Restart::due && needs_working_gpu(site, needs) &&
      !driver::is_in_call())
    caught([] { return recovery::runtime().restart(), CUDA_SUCCESS; });
  const CUresult result = follow_up(attempt(site, needs, body), site, needs, body);
  if (result == CUDA_SUCCESS && site.is_work)
    caught([] { return recovery::runtime().announce_restart(), CUDA_SUCCESS; });
  return result;
}

CUresult guarded(Site& site, Needs needs, FunctionRef<CUresult()> body) {
  return guarded_inline(site, needs, body);
}

}  // namespace unstick::intercept
