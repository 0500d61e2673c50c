#include "recovery/interrupts.hpp"

#include <csignal>

#include "deadline/kernel_killer.hpp"
#include "diagnose/markers.hpp"
#include "driver/call_gate.hpp"
#include "driver/python_calls.hpp"
#include "objects/core/draining.hpp"
#include "report/publish.hpp"

namespace unstick::recovery {
namespace {

constexpr std::chrono::milliseconds between_glances{100};
constexpr std::chrono::seconds grace{1};

std::atomic<unsigned> signals_heard = 0;
std::atomic<void (*)(int)> programs_handler;

/// While this lives, SIGINT is counted on its way to Python's handler. Any other kind of handler is left
/// alone.
class SignalCount {
 public:
  SignalCount() {
    signals_heard = 0;
    sigaction(SIGINT, nullptr, &before_);
    if ((before_.sa_flags & SA_SIGINFO) != 0 || before_.sa_handler == SIG_DFL ||
        before_.sa_handler == SIG_IGN)
      return;
    if (before_.sa_handler != count) programs_handler = before_.sa_handler;
    struct sigaction counting = before_;
    counting.sa_handler = count;
    sigaction(SIGINT, &counting, nullptr);
  }
  SignalCount(const SignalCount&) = delete;
  SignalCount& operator=(const SignalCount&) = delete;
  ~SignalCount() {
    // The program may have set another since its call returned.
    struct sigaction now {};
    sigaction(SIGINT, nullptr, &now);
    if (now.sa_handler == count) sigaction(SIGINT, &before_, nullptr);
  }

 private:
  static void count(int number) {
    ++signals_heard;
    programs_handler.load()(number);
  }

  struct sigaction before_ {};
};

/// Changes whenever a stream comes to another of its marks.
uint64_t progress_of_streams() {
  uint64_t sum = 0;
  for (const auto& log : diagnose::markers::all_logs()) {
    const std::lock_guard lock(log->mutex);
    if (diagnose::markers::is_current(log->marker)) sum += *log->marker.word;
  }
  return sum;
}

bool has_default_handler() {
  static constexpr driver::python_calls::Module signals{"_signal", ""};
  try {
    return driver::python_calls::evaluate({&signals, 1}, "getsignal(SIGINT) is default_int_handler", grace) ==
           "True";
  } catch (const std::runtime_error&) {
    return false;
  }
}

void end_kernels(uint64_t call) {
  namespace killer = deadline::kernel_killer;
  driver::run_if_gate_open([&] {
    if (killer::is_under_mps()) return;
    for (objects::Context* context : objects::Context::all_active()) {
      // The call may be long for another reason, as when the driver compiles a kernel.
      if (objects::drain(*context, grace) != CUDA_ERROR_NOT_READY) continue;
      killer::keep_ready();
      if (driver::call_holding_up_main_thread() == call)
        killer::fire(context->device(), driver::generation(), CUDA_ERROR_LAUNCH_TIMEOUT);
      return;
    }
  });
}

}  // namespace

void Interrupts::watch() {
  if (!driver::python_calls::is_running()) return;
  const std::lock_guard lock(thread_.mutex);
  if (!thread_.was_tried()) thread_.start([this] { run(); });
}

void Interrupts::run() {
  for (uint64_t last = 0; thread_.sleep_for(between_glances);) {
    const uint64_t call = driver::call_holding_up_main_thread();
    if (call != 0 && call == last && driver::python_calls::is_running()) follow(call);
    last = call;
  }
}

void Interrupts::follow(uint64_t call) {
  const SignalCount counting;
  uint64_t progress = 0;
  Clock::time_point quiet_since = Clock::now();
  while (thread_.sleep_for(between_glances) && driver::call_holding_up_main_thread() == call) {
    const uint64_t before = std::exchange(progress, progress_of_streams());
    if ((signals_heard == 0 && !is_pending_) || progress != before) quiet_since = Clock::now();
    if (Clock::now() < quiet_since + grace) continue;
    quiet_since = Clock::now();
    try {
      if (is_pending_ || signals_heard > 1 || has_default_handler()) end_kernels(call);
    } catch (const std::exception& failure) {
      report::say(std::string("the interrupt can't end the GPU's work: ") + failure.what());
      signals_heard = 0;
      is_pending_ = false;
    }
  }
}

}  // namespace unstick::recovery
