#include "recovery/runtime.hpp"

#include <cstdlib>

#include "deadline/kernel_killer.hpp"
#include "diagnose/symbols.hpp"
#include "diagnose/trace.hpp"
#include "lost_work/attempt_scope.hpp"
#include "lost_work/queuer.hpp"
#include "objects/core/thread.hpp"
#include "options/settings.hpp"
#include "recovery/blockers.hpp"
#include "recovery/faults.hpp"
#include "recovery/handover.hpp"
#include "recovery/host_work.hpp"
#include "report/publish.hpp"
#include "support/stuck_exit.hpp"

namespace unstick::recovery {
namespace {

void exit_if_asked() {
  if (options::settings().exit_if_stuck) exit_as_stuck();
}

}  // namespace

void Runtime::become_stuck(CUresult error) {
  // Exit handlers run latest first, so this one precedes the CUDA runtime's, which releases the contexts.
  std::call_once(watches_exit_, [] { std::atexit([] { runtime().is_exiting_ = true; }); });
  restart_ = Restart::none;
  stuck_ = error;
}

report::Event Runtime::conclude(Handover& handover, CUresult error, FunctionRef<void()> steps) {
  const objects::Context* context = objects::Thread::self().active_context();
  handover.event.device = context != nullptr ? context->device() : 0;
  try {
    steps();
    stranded_ = CUDA_SUCCESS;
    stuck_ = CUDA_SUCCESS;
  } catch (const Stranded& failure) {
    handover.event.reason = failure.what();
    handover.event.stopped = failure.has_old_work_ended;
    // A drill has no error of its own to leave.
    if (!driver::is_sticky(error) && driver::is_sticky(failure.code())) error = failure.code();
    stranded_ = error;
    become_stuck(error);
  } catch (const std::exception& failure) {
    handover.event.reason = failure.what();
  }
  host_work::run_abandoned();
  return handover.event;
}

bool Runtime::recover(driver::Generation seen, CUresult error) {
  const std::lock_guard lock(switch_mutex_);
  if (driver::generation() != seen) return true;
  if (is_stuck() || !(driver::is_hardware_error(error) || is_faulted())) return false;
  error = deadline::kernel_killer::as_reported(error, seen);
  const std::optional<deadline::Overrun> overrun =
      error == CUDA_ERROR_LAUNCH_TIMEOUT ? watcher_.verdict() : std::nullopt;

  Handover handover("the recovery from " + driver::error_name(error), worker, stranded_, damage_check_);
  handover.event.is_from_other_process = !overrun && shared_work.has_ended(seen);
  const report::Event event =
      conclude(handover, error, [&] { handover.after_fault(error, overrun, recoveries_); });
  shared_work.record_fault(error);
  // The journal first, so that a thread which sees that the GPU is stuck finds why.
  lost_work::AttemptScope::set_cause(report::journal::add(event));
  report::publish(event);
  if (event.recovered) {
    ++recoveries_;
  } else {
    become_stuck(error);
    exit_if_asked();
  }
  if (event.recovered && why_no_more(recoveries_).empty()) {
    worker.keep_spare_if_room();
  } else {
    worker.forgo_spare();
  }
  return event.recovered;
}

std::string Runtime::known_reason_to_decline() const {
  if (std::string spent = why_no_more(recoveries()); !spent.empty()) return spent;
  objects::RecoveryBlockers blocking = known_blockers();
  std::erase_if(blocking, [](const objects::RecoveryBlocker& each) {
    return each.resettable && options::settings().allow_reset;
  });
  return blocking.empty() ? "" : as_reason(blocking);
}

void Runtime::ask_for_restart() {
  {
    const std::lock_guard lock(switch_mutex_);
    if (!is_stuck() || driver::is_beyond_recovery(stuck_)) return;
    restart_ = Restart::due;
  }
  // Another context may be running a hung kernel, or hold state that keeps the error in place.
  if (!objects::Context::all_active().empty()) restart();
}

bool Runtime::restart() {
  const std::lock_guard lock(switch_mutex_);
  if (pending_restart() != Restart::due || is_exiting_) return !is_stuck();

  const CUresult error = stuck_;
  ++restarts_;
  Handover handover("the reset after " + driver::error_name(error), worker, stranded_, damage_check_);
  const report::Event event = conclude(handover, error, [&] { handover.after_reset(error); });
  restart_ = event.recovered ? Restart::unannounced : Restart::none;
  if (!event.recovered) report::say("the program ended a context, but the error stays: " + event.reason);
  return event.recovered;
}

void Runtime::announce_restart() {
  if (Restart was = Restart::unannounced; restart_.compare_exchange_strong(was, Restart::none))
    report::say("the program ended its context, and has a working GPU again");
}

void Runtime::give_up(CUresult error, const std::string& why) {
  const std::lock_guard lock(switch_mutex_);
  if (stranded_.exchange(error) != CUDA_SUCCESS) return;
  become_stuck(error);
  report::say("the error stays sticky after all, since " + why);
  exit_if_asked();
}

void Runtime::drill_if_due() {
  const uint64_t every = options::settings().drill;
  if (every == 0 || ++good_waits_ % every != 0) return;
  const std::lock_guard lock(switch_mutex_);
  if (is_stuck()) return;

  Handover handover("a drill", worker, stranded_, damage_check_);
  report::publish(
      *report::journal::add(conclude(handover, CUDA_ERROR_UNKNOWN, [&] { handover.as_drill(); })));
  if (is_stuck()) exit_if_asked();
}

void Runtime::add_context() {
  worker.refresh_spare();
  interrupts.watch();
  if (diagnose::trace::is_timing()) watcher_.record_context();
}

void Runtime::arm_deadline() {
  if (!diagnose::trace::is_timing()) diagnose::trace::begin_timing();
  watcher_.arm();
}

std::vector<deadline::Running> Runtime::running_launches() { return diagnose::trace::running(); }

void Runtime::read_symbols(const objects::CallStack& callers) { diagnose::find_caller(callers, ""); }

}  // namespace unstick::recovery
