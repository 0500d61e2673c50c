#include "recovery/switch.hpp"

#include "launch/progress.hpp"
#include "recovery/keeper.hpp"
#include "recovery/poll.hpp"
#include "state/program.hpp"
#include "state/stopper.hpp"
#include "state/uncarried.hpp"

namespace unstick::recovery {
namespace {

/// A stopper's fault wakes those who wait for a kernel, but doesn't end it.
bool is_hung() { return state::stopper::has_fired(driver::generation()); }

/// False if the GPU has room for the contexts only once the current ones are gone, as when it is full or
/// in exclusive mode.
bool make_contexts(state::Successor& next, bool is_healthy) {
  for (bool may_retry = true;; may_retry = false) {
    try {
      // Until it is ended, a hung kernel takes turns with all that a new context must run, and slows it.
      if (is_hung() && !next.has_started()) {
        next.start();
      } else {
        next.make_contexts();
      }
      return true;
    } catch (const driver::Failure&) {
      if (may_retry && keeper::release_memory()) continue;
      if (!is_healthy && next.has_started()) return false;
      keeper::retire(next.abandon());
      throw;
    }
  }
}

void judge_late(const std::vector<state::StaleAddress>& stale,
                FunctionRef<void(const state::Obstacles&)> judge) {
  state::Reader reader{driver::current(), {}};
  for (state::Context* context : state::Context::all_active())
    reader.contexts.emplace(context->device(), context->real());
  const state::Obstacles stored = state::stored_addresses(stale, reader);
  try {
    judge(stored);
  } catch (const std::exception& declined) {
    // The next switch would no longer know these addresses.
    for (const state::Context* context : state::Context::all_active()) state::uncarried::note_ended(*context);
    throw Stranded(CUDA_ERROR_UNKNOWN, declined.what());
  }
}

/// However the switch ends.
struct BackToKeeper {
  std::optional<state::Remains> remains;

  ~BackToKeeper() {
    keeper::resume();
    if (remains) keeper::retire(std::move(*remains));
  }
};

}  // namespace

CUresult drain(state::Context& context, std::chrono::seconds patience) {
  const state::Tick begun = launch::tick();
  const driver::ScopedContext scope(context.real());
  CUevent end = nullptr;
  CUresult result = driver::probe();
  if (result == CUDA_SUCCESS) result = DRIVER(cuEventCreate)(&end, CU_EVENT_DISABLE_TIMING);
  if (result != CUDA_SUCCESS) return result;
  result = DRIVER(cuCtxRecordEvent)(context.real(), end);
  if (result == CUDA_SUCCESS)
    poll(patience, [&] { return (result = DRIVER(cuEventQuery)(end)) != CUDA_ERROR_NOT_READY; });
  DRIVER(cuEventDestroy_v2)(end);
  if (result == CUDA_SUCCESS) context.schedule.all_finished.raise(begun);
  return result;
}

void switch_instance(CUresult error, FunctionRef<void(const state::Obstacles&)> judge) {
  const bool is_healthy = error == CUDA_SUCCESS;
  state::secure();
  BackToKeeper afterwards;
  const std::unique_ptr<state::Successor> next = keeper::take_successor();
  // A fault is known to stop the kernels of its own context, but not those of every other.
  const bool can_linger =
      make_contexts(*next, is_healthy) && (is_healthy || state::Context::all_active().size() <= 1);
  const std::vector<state::StaleAddress> stale = state::stale_addresses();
  // A hung kernel must be ended whatever is found, and may write until it is.
  const std::optional<state::Reader> early_reader = is_hung() ? std::nullopt : next->reader();
  try {
    next->memory().add_all();
    if (early_reader) judge(state::stored_addresses(stale, *early_reader));
  } catch (...) {
    afterwards.remains = next->abandon();
    throw;
  }
  try {
    state::Remains remains = state::evict(error);
    if (is_hung()) remains.stop_work();
    if (!can_linger) remains.end_contexts();
    afterwards.remains = std::move(remains);
    next->hand_over();
    if (!early_reader) judge_late(stale, judge);
    state::restore();
  } catch (const Stranded&) {
    throw;
  } catch (const std::exception& failure) {
    const auto* of_driver = dynamic_cast<const driver::Failure*>(&failure);
    throw Stranded(of_driver != nullptr ? of_driver->code() : CUDA_ERROR_UNKNOWN,
                   std::string("the switch failed halfway: ") + failure.what());
  }
}

}  // namespace unstick::recovery
