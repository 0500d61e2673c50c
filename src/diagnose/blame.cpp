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
struct Accused {
  Launch launch;
  report::Suspect details = {};
};

struct Lineup {
  std::vector<report::Suspect> suspects;
  bool is_complete = true;

  void add(const Accused& accused) {
    report::Suspect suspect = accused.details;
    suspect.in_graph = accused.launch.graph != 0;
    suspect.count = accused.launch.count;
    std::set<std::tuple<const std::string*, report::Shape, report::Shape>> listed;
    for (const Launch& each : suspect.in_graph ? objects::Executable::launches_of(accused.launch.graph)
                                               : std::vector{accused.launch}) {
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

Accused accuse(const deadline::Running& running, Examiner& examiner) {
  const objects::LaunchRecord& entry = running.entry;
  Accused accused{entry.launch};
  accused.details.queued_behind = running.queued_behind;
  examiner.add_evidence(entry.pointers, accused.details.evidence);
  if (entry.callers != nullptr) {
    const std::string* kernel = entry.launch.kernel;
    accused.details.caller = find_caller(*entry.callers, kernel != nullptr ? *kernel : "");
  }
  return accused;
}

void accuse_unfinished(Timeline& timeline, Tick finished, Examiner& examiner, std::vector<Accused>& into) {
  objects::LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  for (size_t i = 0; i < log.log.size(); ++i) {
    if (log.log[i].stamp < finished) continue;
    Accused& accused = into.emplace_back(Accused{log.log[i]});
    const uint64_t entry = log.entries - log.log.size() + i + 1;
    for (size_t k = 0; k < log.latest.size(); ++k) {
      const objects::LaunchRecord& each = log.latest[k];
      if (each.entry == entry && each.launch.stamp >= finished)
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
void keep_likely(std::vector<Accused>& all) {
  const auto is_likely = [&](const Accused& each) { return each.launch.refused == launches_block(); };
  if (std::any_of(all.begin(), all.end(), is_likely)) std::erase_if(all, std::not_fn(is_likely));
}

}  // namespace

void blame(CUresult fault, const std::vector<std::shared_ptr<Timeline>>& timelines, report::Event& event) {
  Examiner examiner(event.device, fault == CUDA_ERROR_ILLEGAL_ADDRESS);
  Lineup lineup;
  event.traced = trace::is_whole();
  if (event.traced) {
    for (const deadline::Running& each : trace::running()) lineup.add(accuse(each, examiner));
  } else {
    std::vector<Accused> unfinished;
    for (const auto& timeline : timelines) {
      const Tick finished = std::max<Tick>(objects::finished_before(*timeline), 1);
      lineup.is_complete &= timeline->unlogged.get() < finished;
      accuse_unfinished(*timeline, finished, examiner, unfinished);
    }
    keep_likely(unfinished);
    std::stable_sort(unfinished.begin(), unfinished.end(),
                     [](auto& one, auto& other) { return one.launch.stamp < other.launch.stamp; });
    for (const Accused& each : unfinished) lineup.add(each);
  }
  lineup.put_in(event);
}

void blame(const deadline::Overrun& overrun, report::Event& event) {
  Examiner examiner(overrun.device, false);
  Lineup lineup;
  for (const deadline::Running& each : overrun.running) lineup.add(accuse(each, examiner));
  // The GPU has gone on while the driver was noticing the kernel killer's fault.
  const std::vector<deadline::Running> now = trace::running();
  for (const deadline::Running& each : now) {
    if (each.device == overrun.device && !is_among(overrun.running, each)) lineup.add(accuse(each, examiner));
  }
  lineup.put_in(event);
  event.traced = true;
  if (!overrun.culprit) return;
  if (!is_among(now, overrun.running[*overrun.culprit]))
    event.advice =
        "a longer deadline: that launch finished just after it, too late to spare the work that followed";
  Lineup culprit;
  culprit.add({overrun.running[*overrun.culprit].entry.launch});
  event.kernel = culprit.only_kernel();
}

}  // namespace unstick::diagnose
