#include "recovery/recovery.hpp"

#include <sysexits.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "launch/custody.hpp"
#include "launch/queuer.hpp"
#include "options/settings.hpp"
#include "recovery/handover.hpp"
#include "report/publish.hpp"
#include "state/host_work.hpp"
#include "state/program.hpp"
#include "state/stopper.hpp"
#include "state/thread.hpp"

namespace unstick::recovery {
namespace {

struct History {
  std::mutex switching;
  std::atomic<CUresult> stuck = CUDA_SUCCESS;
  std::atomic<uint64_t> recoveries = 0;
  std::atomic<uint64_t> restarts = 0;
  std::atomic<uint64_t> good_waits = 0;
  std::atomic<bool> is_exiting = false;

  void become_stuck(CUresult error) {
    // Exit handlers run latest first, so this one precedes the runtime's, which releases the contexts.
    static std::once_flag once;
    std::call_once(once, [] { std::atexit([] { immortal<History>().is_exiting = true; }); });
    detail::restart = Restart::none;
    stuck = error;
  }
};

/// Some calls return such an error about themselves alone, and some private ones return no error code at all.
bool is_faulted() {
  const std::vector<state::Context*> contexts = state::Context::all_active();
  for (state::Context* context : contexts) {
    try {
      const driver::ScopedContext scope(context->real());
      if (driver::is_sticky(driver::probe())) return true;
    } catch (const driver::Failure& failure) {
      if (driver::is_sticky(failure.code())) return true;
    }
  }
  return contexts.empty();
}

/// Runs one handover, and notes how it ended.
report::Event conclude(Handover& handover, CUresult error, FunctionRef<void()> steps) {
  const state::Context* context = state::Thread::self().active_context();
  handover.event.pid = getpid();
  handover.event.device = context != nullptr ? context->device() : 0;
  try {
    steps();
    detail::stranded = CUDA_SUCCESS;
    immortal<History>().stuck = CUDA_SUCCESS;
  } catch (const Stranded& failure) {
    handover.event.reason = failure.what();
    handover.event.stopped = true;
    // A drill has no error of its own to leave.
    if (!driver::is_sticky(error) && driver::is_sticky(failure.code())) error = failure.code();
    detail::stranded = error;
    immortal<History>().become_stuck(error);
  } catch (const std::exception& failure) {
    handover.event.reason = failure.what();
  }
  state::host_work::run_abandoned([] { launch::tracker().resume_paused(); });
  return handover.event;
}

void exit_if_asked() {
  if (!options::settings().exit_if_stuck) return;
  // Not exit(): its handlers would call a driver that can only fail, while other threads run on.
  sigset_t broken_pipe;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);  // A closed stdout must not change the exit status.
  if (ftrylockfile(stdout) == 0) std::fflush(stdout);
  _exit(EX_TEMPFAIL);
}

}  // namespace

bool recover(driver::Generation seen, CUresult error) {
  auto& history = immortal<History>();
  const std::lock_guard lock(history.switching);
  if (driver::generation() != seen) return true;
  if (is_stuck() || !(driver::is_hardware_error(error) || is_faulted())) return false;
  error = state::stopper::as_told(error, seen);

  Handover handover;
  const report::Event event =
      conclude(handover, error, [&] { handover.after_fault(error, history.recoveries); });
  // The journal first, so that a thread which sees that it is stuck finds why.
  launch::Custody::note_cause(report::journal::add(event));
  report::publish(event);
  if (event.recovered) {
    ++history.recoveries;
  } else {
    history.become_stuck(error);
    exit_if_asked();
  }
  return event.recovered;
}

bool is_stuck() { return immortal<History>().stuck != CUDA_SUCCESS; }

std::string known_reason_to_decline() {
  if (std::string spent = why_no_more(recoveries()); !spent.empty()) return spent;
  state::Obstacles blocking = state::known_obstacles();
  std::erase_if(blocking, [](const state::Obstacle& each) {
    return each.resettable && options::settings().allow_reset;
  });
  return blocking.empty() ? "" : as_reason(blocking);
}

uint64_t recoveries() { return immortal<History>().recoveries; }

void ask_for_restart() {
  auto& history = immortal<History>();
  {
    const std::lock_guard lock(history.switching);
    if (!is_stuck() || driver::is_beyond_recovery(history.stuck)) return;
    detail::restart = Restart::due;
  }
  // Another context may be running a hung kernel, or hold state that keeps the error in place.
  if (!state::Context::all_active().empty()) restart();
}

bool restart() {
  auto& history = immortal<History>();
  const std::lock_guard lock(history.switching);
  if (pending_restart() != Restart::due || history.is_exiting) return !is_stuck();

  const CUresult error = history.stuck;
  ++history.restarts;
  Handover handover;
  const report::Event event = conclude(handover, error, [&] { handover.after_reset(error); });
  detail::restart = event.recovered ? Restart::unannounced : Restart::none;
  if (!event.recovered) report::say("the program ended a context, but the error stays: " + event.reason);
  return event.recovered;
}

void announce_restart() {
  if (Restart was = Restart::unannounced; detail::restart.compare_exchange_strong(was, Restart::none))
    report::say("the program ended its context, and has a working GPU again");
}

uint64_t restarts() { return immortal<History>().restarts; }

void note_good_wait() {
  const uint64_t every = options::settings().drill;
  auto& history = immortal<History>();
  if (every == 0 || ++history.good_waits % every != 0) return;
  const std::lock_guard lock(history.switching);
  if (is_stuck()) return;

  Handover handover;
  report::publish(
      *report::journal::add(conclude(handover, CUDA_ERROR_UNKNOWN, [&] { handover.as_drill(); })));
  if (is_stuck()) exit_if_asked();
}

}  // namespace unstick::recovery
