#include "deadline/watcher.hpp"

#include "deadline/kernel_killer.hpp"
#include "deadline/limits.hpp"
#include "driver/call.hpp"
#include "driver/call_gate.hpp"
#include "report/publish.hpp"

namespace unstick::deadline {

using namespace std::chrono_literals;

void Watcher::record_context() {
  std::call_once(started_, [&] { start(); });
  if (refusal_ == nullptr && !make_ready()) warn_of(failure_);
}

void Watcher::arm() {
  std::call_once(started_, [&] { start(); });
  if (refusal_ != nullptr) throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, refusal_);
  if (const std::lock_guard lock(thread_.mutex); thread_.is_exiting)
    throw driver::Failure(CUDA_ERROR_NOT_SUPPORTED, "the deadline is refused: the process is exiting");
  if (!kernel_killer::is_ready()) kernel_killer::keep_ready();
}

std::optional<Overrun> Watcher::verdict() {
  const std::lock_guard lock(verdict_mutex_);
  const driver::Generation now = driver::generation();
  return kernel_killer::has_fired(now) && verdict_generation_ == now ? verdict_ : std::nullopt;
}

void Watcher::start() {
  if (kernel_killer::is_under_mps())
    return refuse("the deadline is refused: under MPS, ending a kernel would fail the other clients too");
  std::unique_lock lock(thread_.mutex);
  const bool has_started = thread_.start([this] { run(); });
  lock.unlock();
  if (!has_started) refuse("the deadline can't be kept: no thread could be started to watch it");
}

void Watcher::refuse(const char* why) {
  refusal_ = why;
  report::say(why);
}

Watcher::Duration Watcher::interval() { return std::clamp<Duration>(limits::shortest() / 20, 1ms, 10ms); }

void Watcher::run() {
  for (Clock::time_point last = Clock::now(); thread_.sleep_for(interval());) {
    // A long gap means that the process was stopped, and a kernel may have been waiting for it.
    const Clock::time_point now = Clock::now();
    const auto elapsed = std::chrono::duration_cast<Duration>(now - std::exchange(last, now));
    try {
      if (!process_.is_stuck()) look(elapsed > interval() + 250ms ? interval() : elapsed);
    } catch (const std::exception& failure) {
      warn(failure.what());
    }
  }
}

void Watcher::look(Duration elapsed) {
  const driver::Generation generation = driver::generation();
  if (std::exchange(generation_, generation) != generation) stopwatch_ = {};
  stopwatch_.look(process_.running_launches(), elapsed);
  if (const std::optional<Overrun> overrun = stopwatch_.overrun()) end(*overrun);
  if (!has_spared_ && stopwatch_.is_any_spared()) {
    has_spared_ = true;
    report::say(
        "a launch is past the deadline and is not ended, since it may be waiting and not running: it is a "
        "graph with host or wait nodes, or another thread queued a wait during its launch");
  }
  if (Clock::now() < next_try_ || kernel_killer::is_ready()) return;
  bool is_ready = true;
  driver::run_if_gate_open([&] { is_ready = process_.is_stuck() || make_ready(); });
  if (!is_ready && !process_.make_room()) next_try_ = Clock::now() + 1s;
}

bool Watcher::make_ready() {
  try {
    kernel_killer::keep_ready();
    has_warned_ = false;
    return true;
  } catch (const driver::Failure& failure) {
    failure_ = failure.code();
    return false;
  }
}

void Watcher::end(const Overrun& overrun) {
  if (!kernel_killer::has_fired(generation_) && !fire(overrun)) return;
  // The program may be making no calls, and the kernel runs on until the switch.
  const CUresult error = kernel_killer::probe(overrun.device, generation_);
  if (driver::is_sticky(error)) process_.recover(generation_, error);
}

bool Watcher::fire(const Overrun& overrun) {
  {
    const std::lock_guard lock(verdict_mutex_);
    verdict_ = overrun;
    verdict_generation_ = generation_;
  }
  if (!kernel_killer::fire(overrun.device, generation_, CUDA_ERROR_LAUNCH_TIMEOUT)) return without_killer();
  // The driver takes a while to notice, which is time enough to read the symbols.
  for (const Running& each : overrun.running) {
    if (each.entry.callers != nullptr) process_.read_symbols(*each.entry.callers);
  }
  return true;
}

bool Watcher::without_killer() {
  const CUresult failure = failure_.exchange(CUDA_SUCCESS);
  // The launch has not finished because it has faulted, and no call of the program has met the fault yet.
  if (driver::is_sticky(failure)) {
    process_.recover(generation_, failure);
  } else if (failure != CUDA_SUCCESS) {
    warn_of(failure);
  }
  return false;
}

void Watcher::warn_of(CUresult failure) {
  warn("making the context that ends a hung kernel returned " + driver::error_name(failure));
}

void Watcher::warn(const std::string& why) {
  if (!has_warned_.exchange(true)) report::say("the deadline can't be kept for now: " + why);
}

}  // namespace unstick::deadline
