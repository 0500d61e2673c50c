#include "diagnose/blame.hpp"

#include <algorithm>

#include "diagnose/asserts.hpp"
#include "diagnose/evidence.hpp"
#include "diagnose/kernel_code.hpp"
#include "diagnose/log.hpp"
#include "diagnose/symbols.hpp"
#include "diagnose/trace.hpp"
#include "driver/errors.hpp"
#include "driver/reservation.hpp"
#include "report/words.hpp"

namespace unstick::diagnose {
namespace {

using report::Suspect;

std::optional<report::Caller> caller_of(const Candidate& candidate) {
  const objects::LaunchRecord& record = candidate.record;
  if (record.python_line != nullptr) return *record.python_line;
  if (record.callers == nullptr) return std::nullopt;
  return find_caller(*record.callers, candidate.in_graph ? "" : *record.launch.kernel);
}

/// Launches of one kernel in one shape are one suspect if they come in a row, or from one graph.
std::vector<Suspect> suspects_of(const Candidates& candidates, const report::Event& event) {
  Examiner examiner(event);
  std::vector<Suspect> suspects;
  for (const Candidate& each : candidates.all) {
    const objects::Launch& launch = each.record.launch;
    Suspect suspect{report::demangled(*launch.kernel),
                    launch.grid,
                    launch.block,
                    launch.count,
                    each.in_graph,
                    each.queued_behind};
    const auto end = each.in_graph || suspects.empty() ? suspects.rend() : std::next(suspects.rbegin());
    auto same = std::find_if(suspects.rbegin(), end, [&](const Suspect& other) {
      return std::tie(other.kernel, other.grid, other.block, other.in_graph) ==
             std::tie(suspect.kernel, suspect.grid, suspect.block, suspect.in_graph);
    });
    if (same == end || (!each.in_graph && each.record.callers != nullptr)) {
      suspect.caller = caller_of(each);
      suspects.push_back(std::move(suspect));
      same = suspects.rbegin();
    } else if (!each.in_graph) {
      same->count += launch.count;
    }
    examiner.add_evidence(each.record, same->evidence);
  }
  return suspects;
}

template <class Test>
std::optional<std::string> only_kernel(const std::vector<Suspect>& suspects, Test counts) {
  std::set<std::string> names;
  for (const Suspect& each : suspects) {
    if (counts(each)) names.insert(each.kernel);
  }
  return names.size() == 1 ? std::optional(*names.begin()) : std::nullopt;
}

void list(const Candidates& candidates, report::Event& event) {
  event.suspects = suspects_of(candidates, event);
  event.suspects_complete = candidates.is_complete;
  for (const Candidate& each : candidates.all) event.tasks.insert(each.record.launch.task);
  event.kernel = candidates.is_complete ? only_kernel(event.suspects, [](const Suspect&) { return true; })
                                        : std::nullopt;
}

/// A copy faults only on memory that the program had.
bool fits_copy(const report::Event& event) {
  return event.error == driver::error_name(CUDA_ERROR_ILLEGAL_ADDRESS) &&
         (!event.access || driver::reservation::overlaps_any({event.access->address, 1}));
}

bool is_among(const std::vector<deadline::Running>& all, const deadline::Running& one) {
  return std::any_of(all.begin(), all.end(), [&](const deadline::Running& each) {
    return each.log == one.log && each.entry.end_mark == one.entry.end_mark;
  });
}

}  // namespace

void blame(Candidates& candidates, report::Event& event) {
  event.traced = trace::is_whole();
  if (event.access) event.access->memory = Examiner(event).memory_accessed();
  if (event.assertion) narrow_to(*event.assertion, candidates);
  list(candidates, event);
  const auto has_evidence = [](const Suspect& each) { return !each.evidence.empty(); };
  // A launch that only returned the error came after the fault, which was then a copy's or the like.
  const bool came_later =
      !launches_block() && !candidates.all.empty() && candidates.all.front().record.launch.met_fault;
  if (came_later || (candidates.may_be_copy && fits_copy(event) &&
                     std::none_of(event.suspects.begin(), event.suspects.end(), has_evidence))) {
    event.kernel.reset();
    event.suspects_complete = false;
  }
  if (!event.kernel && event.suspects_complete) event.likely = only_kernel(event.suspects, has_evidence);

  const auto calls_malloc = [](const Candidate& each) {
    return kernel_code::calls_malloc(*each.record.launch.kernel);
  };
  if (event.access && event.access->is_near_null() &&
      std::none_of(event.suspects.begin(), event.suspects.end(), has_evidence) &&
      std::any_of(candidates.all.begin(), candidates.all.end(), calls_malloc))
    event.cause = report::Cause::device_heap;
}

Candidates blame(const deadline::Overrun& overrun, report::Event& event) {
  // A graph's time is that of all its kernels, so its markers don't say which was too slow.
  Candidates candidates;
  for (const deadline::Running& each : overrun.running) candidates.add(each.entry, each.queued_behind, false);
  // The GPU has gone on while the driver was noticing the kernel killer's fault.
  const std::vector<deadline::Running> now = trace::running();
  for (const deadline::Running& each : now) {
    if (each.device == overrun.device && !is_among(overrun.running, each))
      candidates.add(each.entry, each.queued_behind, false);
  }
  list(candidates, event);
  event.traced = true;
  if (!overrun.culprit) return candidates;
  const deadline::Running& culprit = overrun.running[*overrun.culprit];
  if (!is_among(now, culprit))
    event.advice =
        "a longer deadline: that launch finished just after it, too late to spare the work that followed";
  if (culprit.entry.why_whole != nullptr) event.why_whole = *culprit.entry.why_whole;
  Candidates guilty;
  guilty.add(culprit.entry, 0, false);
  report::Event alone;
  list(guilty, alone);
  event.kernel = alone.kernel;
  event.tasks = alone.tasks;
  Candidates in_order;
  in_order.add(culprit.entry, 0, true);
  in_order.add(culprit.entry, 0, false);
  return in_order;
}

}  // namespace unstick::diagnose
