#include "recovery/watcher.hpp"

#include <condition_variable>

#include "driver/exit_handlers.hpp"
#include "launch/deadlines.hpp"
#include "launch/symbols.hpp"
#include "launch/trace.hpp"
#include "recovery/door.hpp"
#include "recovery/keeper.hpp"
#include "recovery/recovery.hpp"
#include "report/publish.hpp"
#include "state/stopper.hpp"
#include "support/background.hpp"

namespace unstick::recovery::watcher {
namespace {

namespace stopper = state::stopper;
using namespace std::chrono_literals;
using Duration = launch::Stopwatch::Duration;

bool is_under_mps() {
  int devices = 0;
  DRIVER(cuDeviceGetCount)(&devices);
  for (CUdevice device = 0; device < devices; ++device) {
    int is_enabled = 0;
    DRIVER(cuDeviceGetAttribute)(&is_enabled, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device);
    if (is_enabled != 0) return true;
  }
  return false;
}

class Watcher {
 public:
  void note_context() {
    std::call_once(started_, [&] { start(); });
    if (process_ != 0 && !make_ready()) complain_of(failure_);
  }

  void arm() {
    std::call_once(started_, [&] { start(); });
    if (process_ == 0) throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, refusal_);
    if (const std::lock_guard lock(mutex_); is_exiting_)
      throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "the deadline is refused: the process is exiting");
    if (!stopper::is_ready()) stopper::keep_ready();
  }

  std::optional<launch::Overrun> verdict() {
    const std::lock_guard lock(verdict_mutex_);
    return stopper::has_fired(driver::generation()) ? verdict_ : std::nullopt;
  }

  /// No instance's exit handlers may run while this thread is inside it.
  void stop() {
    if (getpid() != process_) return;
    std::unique_lock lock(mutex_);
    is_exiting_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, 10s, [&] { return has_ended_; });
  }

 private:
  using Clock = std::chrono::steady_clock;

  void start() {
    if (is_under_mps())
      return refuse("the deadline is refused: under MPS, ending a kernel would fail the other clients too");
    process_ = getpid();
    driver::exit_handlers::call_before([] { immortal<Watcher>().stop(); });
    if (start_in_background([this] { run(); })) return;
    process_ = 0;
    refuse("the deadline can't be kept: no thread could be started to watch it");
  }

  void refuse(const char* why) {
    refusal_ = why;
    report::say(why);
  }

  static Duration interval() { return std::clamp<Duration>(launch::deadlines::shortest() / 20, 1ms, 10ms); }

  /// False if the process is exiting.
  bool sleep_for(Duration time) {
    std::unique_lock lock(mutex_);
    return !changed_.wait_for(lock, time, [&] { return is_exiting_; });
  }

  void run() {
    for (Clock::time_point last = Clock::now(); sleep_for(interval());) {
      // A long gap means that the process was stopped, and a kernel may have been waiting for it.
      const Clock::time_point now = Clock::now();
      const auto elapsed = std::chrono::duration_cast<Duration>(now - std::exchange(last, now));
      try {
        if (!is_stuck()) look(elapsed > interval() + 250ms ? interval() : elapsed);
      } catch (const std::exception& failure) {
        complain(failure.what());
      }
    }
    const std::lock_guard lock(mutex_);
    has_ended_ = true;
    changed_.notify_all();
  }

  void look(Duration elapsed) {
    const driver::Generation generation = driver::generation();
    if (std::exchange(generation_, generation) != generation) stopwatch_ = {};
    stopwatch_.look(launch::trace::running(), elapsed);
    if (const std::optional<launch::Overrun> overrun = stopwatch_.overrun()) end(*overrun);
    if (!has_spared_ && stopwatch_.is_any_spared()) {
      has_spared_ = true;
      report::say(
          "a launch is past the deadline and is not ended, since it may be waiting and not running: it is a "
          "graph with host or wait nodes, or another thread queued a wait during its launch");
    }
    if (Clock::now() < next_try_ || stopper::is_ready()) return;
    bool is_ready = true;
    visit_if_open([&] { is_ready = is_stuck() || make_ready(); });
    if (!is_ready && !keeper::release_memory()) next_try_ = Clock::now() + 1s;
  }

  bool make_ready() {
    try {
      stopper::keep_ready();
      has_complained_ = false;
      return true;
    } catch (const driver::Failure& failure) {
      failure_ = failure.code();
      return false;
    }
  }

  void end(const launch::Overrun& overrun) {
    if (!stopper::has_fired(generation_) && !fire(overrun)) return;
    // The program may be making no calls, and the kernel runs on until the switch.
    const CUresult error = stopper::probe(overrun.device, generation_);
    if (driver::is_sticky(error)) recover(generation_, error);
  }

  /// False if the launch can't be ended yet.
  bool fire(const launch::Overrun& overrun) {
    {
      const std::lock_guard lock(verdict_mutex_);
      verdict_ = overrun;
    }
    if (!stopper::fire(overrun.device, generation_)) return without_stopper();
    // The driver takes a while to notice, which is time enough to read the symbols.
    for (const launch::Running& each : overrun.running) {
      if (each.footprint.callers != nullptr) launch::find_caller(*each.footprint.callers, "");
    }
    return true;
  }

  bool without_stopper() {
    const CUresult failure = failure_.exchange(CUDA_SUCCESS);
    // The launch has not finished because it has faulted, and no call of the program has met that yet.
    if (driver::is_sticky(failure)) {
      recover(generation_, failure);
    } else if (failure != CUDA_SUCCESS) {
      complain_of(failure);
    }
    return false;
  }

  void complain_of(CUresult failure) {
    complain("making the context that ends a hung kernel returned " + driver::error_name(failure));
  }

  void complain(const std::string& why) {
    if (!has_complained_.exchange(true)) report::say("the deadline can't be kept for now: " + why);
  }

  std::once_flag started_;
  const char* refusal_ = "";
  std::atomic<pid_t> process_ = 0;
  std::atomic<CUresult> failure_ = CUDA_SUCCESS;  // Why the last stopper could not be made.
  std::atomic<bool> has_complained_ = false;

  // The thread's own.
  launch::Stopwatch stopwatch_;
  driver::Generation generation_ = 0;
  Clock::time_point next_try_;
  bool has_spared_ = false;

  std::mutex verdict_mutex_;
  std::optional<launch::Overrun> verdict_;

  std::mutex mutex_;  // For what follows.
  std::condition_variable changed_;
  bool is_exiting_ = false;
  bool has_ended_ = false;
};

}  // namespace

void note_context() {
  if (launch::trace::is_timing()) immortal<Watcher>().note_context();
}

void arm() {
  if (!launch::trace::is_timing()) launch::trace::begin_timing();
  immortal<Watcher>().arm();
}

std::optional<launch::Overrun> verdict() { return immortal<Watcher>().verdict(); }

}  // namespace unstick::recovery::watcher
