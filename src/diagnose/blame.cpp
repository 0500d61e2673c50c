#include "diagnose/blame.hpp"

#include <algorithm>
#include <functional>

#include "diagnose/evidence.hpp"
#include "diagnose/log.hpp"
#include "diagnose/symbols.hpp"
#include "diagnose/trace.hpp"
#include "objects/graphs/executable.hpp"
#include "report/words.hpp"

namespace unstick::diagnose {
namespace {

using objects::Launch;

/// A launch that may be at fault, with what is known against it.
struct Candidate {
  Launch launch;
  report::Suspect details = {};
};

struct SuspectList {
  std::vector<report::Suspect> suspects;
  bool is_complete = true;

  void add(const Candidate& accused) {
    report::Suspect suspect = accused.details;
    suspect.in_graph = accused.launch.graph != 0;
    suspect.count = accused.launch.count;
    std::set<std::tuple<const std::string*, report::Shape, report::Shape>> listed;
    for (const objects::NodeLaunch& node : suspect.in_graph
                                               ? objects::Executable::launches_of(accused.launch.graph)
                                               : std::vector<objects::NodeLaunch>{{accused.launch}}) {
      const Launch& each = node.launch;
      is_complete &= each.kernel != nullptr;
      if (each.kernel == nullptr || !listed.emplace(each.kernel, each.grid, each.block).second) continue;
      suspect.kernel = report::demangled(*each.kernel);
      suspect.grid = each.grid;
      suspect.block = each.block;
      suspects.push_back(suspect);
      // The caller and the queue behind belong to the graph as a whole.
      suspect.caller.reset();
      suspect.queued_behind = 0;
    }
  }

  std::optional<std::string> only_kernel() const {
    const auto is_another = [&](const report::Suspect& each) {
      return each.kernel != suspects.front().kernel;
    };
    if (!is_complete || suspects.empty() || std::any_of(suspects.begin(), suspects.end(), is_another))
      return std::nullopt;
    return suspects.front().kernel;
  }

  void put_in(report::Event& event) const {
    event.suspects = suspects;
    event.suspects_complete = is_complete;
    event.kernel = only_kernel();
  }
};

Candidate candidate_for(const deadline::Running& running, Examiner& examiner) {
  const objects::LaunchRecord& entry = running.entry;
  Candidate accused{entry.launch};
  accused.details.queued_behind = running.queued_behind;
  examiner.add_evidence(entry.pointers, accused.details.evidence);
  if (entry.callers != nullptr) {
    const std::string* kernel = entry.launch.kernel;
    accused.details.caller = find_caller(*entry.callers, kernel != nullptr ? *kernel : "");
  }
  return accused;
}

void add_unfinished(Timeline& timeline, Tick finished, Examiner& examiner, std::vector<Candidate>& into) {
  objects::LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  for (size_t i = 0; i < log.launches.size(); ++i) {
    if (log.launches[i].stamp < finished) continue;
    Candidate& accused = into.emplace_back(Candidate{log.launches[i]});
    const uint64_t entry = log.entries - log.launches.size() + i + 1;
    for (size_t k = 0; k < log.latest.size(); ++k) {
      const objects::LaunchRecord& each = log.latest[k];
      if (each.log_index == entry && each.launch.stamp >= finished)
        examiner.add_evidence(each.pointers, accused.details.evidence);
    }
  }
}

bool is_among(const std::vector<deadline::Running>& all, const deadline::Running& one) {
  return std::any_of(all.begin(), all.end(), [&](const deadline::Running& each) {
    return each.log == one.log && each.entry.end_mark == one.entry.end_mark;
  });
}

/// A launch that returns a sticky error is reporting an earlier one's fault, unless launches block.
void keep_likely(std::vector<Candidate>& all) {
  const auto is_likely = [&](const Candidate& each) { return each.launch.met_fault == launches_block(); };
  if (std::any_of(all.begin(), all.end(), is_likely)) std::erase_if(all, std::not_fn(is_likely));
}

}  // namespace

void blame(const std::vector<std::shared_ptr<Timeline>>& timelines, report::Event& event) {
  Examiner examiner(event);
  SuspectList suspects;
  event.traced = trace::is_whole();
  if (event.traced) {
    for (const deadline::Running& each : trace::running()) suspects.add(candidate_for(each, examiner));
  } else {
    std::vector<Candidate> unfinished;
    for (const auto& timeline : timelines) {
      const Tick finished = std::max<Tick>(objects::finished_before(*timeline), 1);
      suspects.is_complete &= timeline->unlogged.get() < finished;
      add_unfinished(*timeline, finished, examiner, unfinished);
    }
    keep_likely(unfinished);
    std::stable_sort(unfinished.begin(), unfinished.end(),
                     [](auto& one, auto& other) { return one.launch.stamp < other.launch.stamp; });
    for (const Candidate& each : unfinished) suspects.add(each);
  }
  suspects.put_in(event);
}

void blame(const deadline::Overrun& overrun, report::Event& event) {
  Examiner examiner(event);
  SuspectList suspects;
  for (const deadline::Running& each : overrun.running) suspects.add(candidate_for(each, examiner));
  // The GPU has gone on while the driver was noticing the kernel killer's fault.
  const std::vector<deadline::Running> now = trace::running();
  for (const deadline::Running& each : now) {
    if (each.device == overrun.device && !is_among(overrun.running, each))
      suspects.add(candidate_for(each, examiner));
  }
  suspects.put_in(event);
  event.traced = true;
  if (!overrun.culprit) return;
  if (!is_among(now, overrun.running[*overrun.culprit]))
    event.advice =
        "a longer deadline: that launch finished just after it, too late to spare the work that followed";
  SuspectList culprit;
  culprit.add({overrun.running[*overrun.culprit].entry.launch});
  event.kernel = culprit.only_kernel();
}

}  // namespace unstick::diagnose
