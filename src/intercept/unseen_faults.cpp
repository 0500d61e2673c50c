#include "intercept/unseen_faults.hpp"

#include "driver/call_gate.hpp"
#include "driver/exit_handlers.hpp"
#include "intercept/exceptions.hpp"
#include "intercept/mode.hpp"
#include "lost_work/queuer.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/draining.hpp"
#include "recovery/runtime.hpp"
#include "report/journal.hpp"
#include "report/publish.hpp"

namespace unstick::intercept {
namespace {

/// Only the thread that exits touches this.
struct Exit {
  bool has_begun = false;
  std::string unmet_error;  ///< Of a fault that no call had met by then.
  report::journal::Entry last_met;
};

/// Like plain CUDA, this doesn't wait for work that is still running.
void look_for_fault() {
  Exit& exit = immortal<Exit>();
  if (std::exchange(exit.has_begun, true) || current_mode != Mode::running) return;
  if (driver::is_in_call() || recovery::runtime().is_stuck()) return;
  exit.last_met = report::journal::latest_fault_or_deadline();
  driver::run_if_gate_open([&] {
    const std::shared_lock no_new_captures(objects::captures::gate());
    for (objects::Context* context : objects::Context::all_active()) {
      if (objects::captures::any_open() || !context->progress.has_unfinished_work()) continue;
      const CUresult result = caught([&] { return objects::drain(*context, std::chrono::seconds(0)); });
      if (driver::is_sticky(result)) exit.unmet_error = driver::error_name(result);
    }
  });
}

/// This runs after the program's exit handlers, which may still wait.
[[gnu::destructor]] void report_unseen_fault() {
  const Exit& exit = immortal<Exit>();
  if (!exit.has_begun || current_mode != Mode::running) return;
  const report::journal::Entry met = report::journal::latest_fault_or_deadline();
  const bool is_unmet = !exit.unmet_error.empty() && met == exit.last_met;
  if (!is_unmet && !(met && lost_work::tracker().is_fault_unseen())) return;
  report::say("the program is exiting, and never saw that its GPU work failed with " +
              (is_unmet ? exit.unmet_error : met->error) + "; its results may be wrong");
}

}  // namespace

void watch_exit() { driver::exit_handlers::call_before(look_for_fault); }

}  // namespace unstick::intercept
