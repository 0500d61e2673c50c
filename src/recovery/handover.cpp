#include "recovery/handover.hpp"

#include <fmt/core.h>

#include "deadline/kernel_killer.hpp"
#include "diagnose/blame.hpp"
#include "diagnose/capture.hpp"
#include "diagnose/suspect_arguments.hpp"
#include "diagnose/trace.hpp"
#include "driver/assert_messages.hpp"
#include "lost_work/progress.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/draining.hpp"
#include "objects/core/event_times.hpp"
#include "objects/core/thread.hpp"
#include "objects/core/uncarried.hpp"
#include "objects/graphs/executable.hpp"
#include "objects/memory/allocations.hpp"
#include "options/settings.hpp"
#include "recovery/blockers.hpp"
#include "recovery/lost_blocks.hpp"
#include "slicing/forecast.hpp"
#include "support/poll.hpp"

namespace unstick::recovery {
namespace {

using objects::Context;
using Declined = std::runtime_error;

static_assert(report::patience_for_loader >= 2 * patience_after_fault);

/// Lets the contexts that the fault has spared finish their work, and returns the others.
std::vector<Context*> drain_healthy_contexts() {
  std::vector<Context*> faulted;
  for (Context* context : Context::all_active()) {
    const CUresult result = objects::drain(*context, patience_after_fault);
    if (result == CUDA_ERROR_NOT_READY) {
      throw Declined(
          fmt::format("GPU {} was still busy after {} s", context->device(), patience_after_fault.count()));
    }
    if (result != CUDA_SUCCESS) faulted.push_back(context);
  }
  return faulted;
}

/// The driver doesn't say which context faulted. The culprit has work in flight, and is likeliest to be this
/// thread's.
Context* likely_culprit(std::vector<Context*> faulted) {
  const Context* own = objects::Thread::self().context();
  std::stable_partition(faulted.begin(), faulted.end(), [&](const Context* each) { return each == own; });
  std::stable_partition(faulted.begin(), faulted.end(),
                        [](Context* each) { return each->progress.has_unfinished_work(); });
  return faulted.empty() ? nullptr : faulted.front();
}

}  // namespace

std::string why_no_more(uint64_t recoveries_so_far) {
  const auto& most = options::settings().max_recoveries;
  return most && recoveries_so_far >= *most ? fmt::format("--max-recoveries {} has been reached", *most) : "";
}

void Handover::after_fault(CUresult error, const std::optional<deadline::Overrun>& overrun,
                           uint64_t recoveries_so_far) {
  const options::Settings& settings = options::settings();
  if (overrun) {
    event.kind = report::Event::Kind::deadline;
    event.device = overrun->device;
    event.deadline_ms = std::chrono::duration<double, std::milli>(overrun->deadline).count();
  }
  event.interrupted = !overrun && !event.is_from_other_process && error == CUDA_ERROR_LAUNCH_TIMEOUT &&
                      deadline::kernel_killer::has_fired(driver::generation());
  const bool was_ended = event.interrupted || event.is_from_other_process;
  if (error == CUDA_ERROR_LAUNCH_TIMEOUT && !was_ended) slicing::distrust_forecasts();
  event.error = driver::error_name(error);
  event.description = event.interrupted             ? "work ended by an interrupt"
                      : event.is_from_other_process ? "a wait for work that another process lost"
                                                    : driver::error_in_words(error);
  wait_for_other_threads(patience_after_fault);
  if (driver::is_hardware_error(error)) {
    event.advice = "nvidia-smi -q and the system log, for what failed";
    throw Declined("this is an error of the hardware, after which the GPU's memory can't be trusted");
  }
  if (driver::is_beyond_recovery(error)) {
    event.advice = "--exit-if-stuck to be restarted";
    throw Declined(error == CUDA_ERROR_EXTERNAL_DEVICE
                       ? "a device outside the GPU failed, and the data that it shared can't be trusted"
                       : "the MPS server has ended this process's use of the GPU");
  }

  const std::vector<Context*> faulted = drain_healthy_contexts();
  const Losses losses;
  if (Context* culprit = likely_culprit(faulted); culprit != nullptr && !overrun) {
    event.device = culprit->device();
    // Something ran that unstick never saw queued, and some thread has to get the error.
    if (!culprit->progress.has_unfinished_work())
      culprit->progress.legacy->last_ordinary.raise(lost_work::tick());
  }
  objects::RecoveryBlockers blockers = find_blockers();
  const auto has_lost_set_up = [](const auto& each) { return is_unfinished(*each, each->last_set_up.get()); };
  if (std::any_of(losses.streams().begin(), losses.streams().end(), has_lost_set_up))
    blockers.push_back({"a library's plan or handle whose set-up work was lost"});
  diagnose::Candidates suspects;
  if (overrun) {
    suspects = diagnose::blame(*overrun, event);
  } else if (!event.is_from_other_process) {
    suspects = diagnose::find_candidates(losses.streams());
    examine(error, suspects);
  }
  // Another context's kernel, or a copy, may be behind any other error.
  find_lost_blocks(losses.streams(), event.assertion ? suspects : diagnose::Candidates());
  if (!settings.capture.empty() && !was_ended) {
    to_capture_ = std::move(suspects);
    event.capture.failure = "the program's memory could not be read";
  }

  try {
    if (const std::string spent = why_no_more(recoveries_so_far); !spent.empty()) throw Declined(spent);
    check_blockers(blockers, settings.allow_reset);
  } catch (const Declined&) {
    if (overrun || was_ended) stop_without_recovering(blockers);
    if (to_capture_ && !overrun) read_without_switch(worker_, [&](const Reader& reader) { capture(reader); });
    throw;
  }
  finish(error, &losses);
  const auto is_in_graph = [](const report::Suspect& each) { return each.in_graph; };
  const bool is_unclear = !settings.trace.has_value() && !event.kernel && !event.suspects.empty();
  const bool has_graph = std::any_of(event.suspects.begin(), event.suspects.end(), is_in_graph);
  if (is_unclear && has_graph && !overrun) event.advice = "--trace, which names the node of a graph";
  event.begins_tracing = is_unclear && !diagnose::trace::is_on() &&
                         !std::all_of(event.suspects.begin(), event.suspects.end(), is_in_graph);
  if (event.begins_tracing) diagnose::trace::turn_on();
}

void Handover::examine(CUresult error, diagnose::Candidates& candidates) {
  if (error == CUDA_ERROR_ILLEGAL_ADDRESS) {
    event.access = damage_check_.emplace(diagnose::suspect_arguments(candidates)).access();
    event.cause = damage_check_->cause();
  } else if (error != CUDA_ERROR_ASSERT && error != CUDA_ERROR_LAUNCH_TIMEOUT) {
    // A kernel may have tripped over what it had overwritten.
    damage_check_.emplace();
  }
  if (error == CUDA_ERROR_ASSERT) {
    // The driver prints on a thread of its own.
    poll(std::chrono::milliseconds(20), [&] {
      event.assertion = driver::assert_messages::first_of(driver::current().code());
      return event.assertion.has_value();
    });
  }
  diagnose::blame(candidates, event);
}

/// Only the end of its context stops a kernel. So the switch is made all the same, but the program is left
/// with the error, and can't touch what was not carried.
void Handover::stop_without_recovering(const objects::RecoveryBlockers& blockers) {
  if (objects::uncarried::any_mapped_on_host()) return;
  const auto keep_stuck = [](const objects::RecoveryBlockers& lost) {
    const auto is_resettable = [](const objects::RecoveryBlocker& each) { return each.resettable; };
    if (options::settings().allow_reset || std::none_of(lost.begin(), lost.end(), is_resettable)) return;
    for (const Context* context : Context::all_active()) objects::uncarried::mark_ended(*context);
  };
  keep_stuck(blockers);
  switch_instance(worker_, CUDA_ERROR_LAUNCH_TIMEOUT,
                  {[&](const Reader& reader) { capture(reader); }, keep_stuck});
  stranded_ = CUDA_ERROR_LAUNCH_TIMEOUT;
  event.stopped = true;
}

void Handover::after_reset(CUresult error) {
  wait_for_other_threads(patience_after_fault);
  if (stranded_ == CUDA_SUCCESS) drain_healthy_contexts();
  // The fault was declined before it could be examined.
  if (stranded_ == CUDA_SUCCESS && error == CUDA_ERROR_ILLEGAL_ADDRESS && !damage_check_)
    damage_check_.emplace(diagnose::SuspectArguments{.of_launches = {}, .are_complete = false});
  const Losses losses;
  check_blockers(find_blockers(), options::settings().allow_reset);
  finish(error, &losses);
}

void Handover::as_drill() {
  event.kind = report::Event::Kind::drill;
  wait_for_other_threads(patience_in_drill);
  // Draining would end a capture, so this one blocker is looked for first.
  if (objects::captures::any_open()) throw Declined("it would end an open stream capture");
  for (Context* context : Context::all_active()) {
    const CUresult result = objects::drain(*context, patience_in_drill);
    if (result == CUDA_SUCCESS) continue;
    throw Declined(result == CUDA_ERROR_NOT_READY
                       ? fmt::format("work was still running after {} s", patience_in_drill.count())
                       : "waiting for the queued work returned " + driver::error_name(result));
  }
  check_blockers(find_blockers(), false);
  objects::event_times::read_all();
  finish(CUDA_SUCCESS, nullptr);
}

void Handover::wait_for_other_threads(std::chrono::seconds patience) const {
  if (exclusive_.wait_until_empty(patience)) return;
  throw Declined(fmt::format("another thread was still inside the driver after {} s", patience.count()));
}

void Handover::check_blockers(const objects::RecoveryBlockers& blockers, bool may_reset) {
  objects::RecoveryBlockers blocking;
  std::vector<std::string> given_up;
  for (const objects::RecoveryBlocker& each : blockers) {
    if (may_reset && each.resettable) {
      given_up.push_back(each.what);
    } else {
      blocking.push_back(each);
    }
  }
  if (blocking.empty()) {
    event.reset.insert(event.reset.end(), given_up.begin(), given_up.end());
    return;
  }
  event.reset.clear();
  if (event.kind != report::Event::Kind::drill) event.advice = advice_for(blocking);
  throw Declined(as_reason(blocking));
}

void Handover::capture(const Reader& reader) {
  if (!to_capture_) return;
  event.capture = {};
  diagnose::save_capture(*std::exchange(to_capture_, std::nullopt), reader.instance, reader.contexts, event);
}

void Handover::check_damage(const Reader& reader) {
  if (!damage_check_) return;
  const std::vector<Range> at_risk = damage_check_->buffers_at_risk(reader);
  event.damage.count = at_risk.size();
  for (const Range each : std::span(at_risk).first(std::min(at_risk.size(), report::Damage::most_listed)))
    event.damage.listed.push_back({each.start, each.size});
  if (at_risk.empty() || options::settings().allow_damage) return;
  event.advice =
      "--exit-if-stuck to be restarted, or --allow-damage if the program can fill those buffers again";
  throw Declined(event.access ? "a kernel ran off its buffer, and may have overwritten other data"
                              : "the fault has no address, so an overrun can't be ruled out, which may have "
                                "overwritten other data");
}

void Handover::finish(CUresult error, const Losses* losses) {
  const bool may_reset = options::settings().allow_reset && event.kind != report::Event::Kind::drill;
  switch_instance(worker_, error,
                  {[&](const Reader& reader) { capture(reader), check_damage(reader); },
                   [&](const objects::RecoveryBlockers& stored) { check_blockers(stored, may_reset); }});
  damage_check_.reset();
  if (losses != nullptr) losses->mark(error);
  const objects::allocations::Totals kept = objects::allocations::on_devices();
  event.recovered = event.stopped = true;
  event.buffers_kept = kept.buffers;
  event.bytes_kept = kept.bytes;
  event.recovery_ms =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start_).count();
}

}  // namespace unstick::recovery
