#include "shim/unseen_faults.hpp"

#include "driver/exit_handlers.hpp"
#include "recovery/door.hpp"
#include "recovery/recovery.hpp"
#include "recovery/switch.hpp"
#include "report/journal.hpp"
#include "report/publish.hpp"
#include "shim/gate.hpp"
#include "state/captures.hpp"

namespace unstick::shim {
namespace {

/// Only the thread that exits touches this.
struct Exit {
  bool has_begun = false;
  std::string unmet_error;  ///< Of a fault that no call had met by then.
  report::journal::Entry last_met;
};

bool has_work(state::Context& context) {
  const auto streams = context.schedule.timelines();
  return std::any_of(streams.begin(), streams.end(),
                     [](auto& each) { return state::is_unfinished(*each, each->last_effect.get()); });
}

/// Like plain CUDA, this doesn't wait for work that is still running.
void look_for_fault() {
  Exit& exit = immortal<Exit>();
  if (std::exchange(exit.has_begun, true) || mode() != Mode::running) return;
  if (recovery::is_inside() || recovery::is_stuck()) return;
  exit.last_met = report::journal::latest_fault_or_deadline();
  recovery::visit_if_open([&] {
    const std::shared_lock no_new_captures(state::captures::gate());
    for (state::Context* context : state::Context::all_active()) {
      if (state::captures::any_open() || !has_work(*context)) continue;
      const CUresult result = caught([&] { return recovery::drain(*context, std::chrono::seconds(0)); });
      if (driver::is_sticky(result)) exit.unmet_error = driver::error_name(result);
    }
  });
}

/// This runs after the program's exit handlers, which may still wait.
[[gnu::destructor]] void report_unseen_fault() {
  const Exit& exit = immortal<Exit>();
  if (!exit.has_begun || mode() != Mode::running) return;
  const report::journal::Entry met = report::journal::latest_fault_or_deadline();
  const bool is_unmet = !exit.unmet_error.empty() && met == exit.last_met;
  if (!is_unmet && !(met && launch::tracker().is_fault_unseen())) return;
  report::say("the program is exiting, and never saw that its GPU work failed with " +
              (is_unmet ? exit.unmet_error : met->error) + "; its results may be wrong");
}

}  // namespace

void watch_exit() { driver::exit_handlers::call_before(look_for_fault); }

}  // namespace unstick::shim
