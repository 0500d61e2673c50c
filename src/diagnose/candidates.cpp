#include "diagnose/candidates.hpp"

#include <algorithm>
#include <functional>

#include "diagnose/evidence.hpp"
#include "diagnose/launch_details.hpp"
#include "diagnose/log.hpp"
#include "diagnose/markers.hpp"
#include "diagnose/trace.hpp"
#include "objects/graphs/executable.hpp"
#include "objects/memory/mappings.hpp"

namespace unstick::diagnose {
namespace {

using objects::LaunchRecord;

void add_unfinished(Timeline& timeline, Tick finished, std::vector<LaunchRecord>& into) {
  objects::LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  const bool has_marker = markers::is_current(log.marker);
  const auto may_be_running = [&](const LaunchRecord& each) {
    return !has_marker || (markers::has_come_to(log.marker, each.start_mark) &&
                           !markers::has_come_to(log.marker, each.end_mark));
  };
  for (size_t i = 0; i < log.launches.size(); ++i) {
    if (log.launches[i].launch.stamp < finished || !may_be_running(log.launches[i])) continue;
    LaunchRecord& found = into.emplace_back(log.launches[i]);
    // The log's entry is for the last slice.
    for (size_t k = 0; found.has_begun && k < log.traced.size(); ++k) {
      if (log.traced[k].launch.kernel != found.launch.kernel || !may_be_running(log.traced[k])) continue;
      found.first_cluster = log.traced[k].first_cluster;
      break;
    }
  }
}

/// A launch that returns a sticky error is reporting an earlier one's fault, unless launches block.
void keep_likely(std::vector<LaunchRecord>& all) {
  const auto is_likely = [&](const LaunchRecord& each) { return each.launch.met_fault == launches_block(); };
  if (std::any_of(all.begin(), all.end(), is_likely)) std::erase_if(all, std::not_fn(is_likely));
}

}  // namespace

void Candidates::add(const LaunchRecord& record, size_t queued_behind, bool only_running) {
  if (record.launch.graph == 0) {
    is_complete &= record.launch.kernel != nullptr;
    if (record.launch.kernel != nullptr) all.push_back({record, false, queued_behind});
    return;
  }
  for (objects::NodeLaunch& node : objects::Executable::launches_of(record.launch.graph, only_running)) {
    is_complete &= node.function != nullptr;
    if (node.function == nullptr) continue;
    LaunchRecord& own =
        all.emplace_back(Candidate{record, true, std::exchange(queued_behind, 0), node.is_changed}).record;
    node.launch.count = record.launch.count;
    node.launch.task = record.launch.task;
    own.launch = node.launch;
    size_t size = node.arguments.size();
    std::array<void*, 5> extra{CU_LAUNCH_PARAM_BUFFER_POINTER, node.arguments.data(),
                               CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
    find_pointers(node.function->kernel(), nullptr, extra.data(), own.pointers);
    own.pointers.frees = record.pointers.frees;
    own.details = details_of(
        *node.function, node.function->context(),
        {{node.launch.grid, node.launch.block, node.shared_bytes}, node.is_cooperative, node.cluster},
        nullptr, extra.data());
  }
}

Candidates find_candidates(const std::vector<std::shared_ptr<Timeline>>& timelines) {
  Candidates found;
  // The driver checks a copy's addresses when it is queued.
  found.may_be_copy = std::any_of(timelines.begin(), timelines.end(), [](const auto& each) {
    return is_unfinished(*each, each->last_copy.get()) &&
           is_unfinished(*each, objects::mappings::last_unmapping());
  });
  if (trace::is_whole()) {
    for (const deadline::Running& each : trace::running()) found.add(each.entry, each.queued_behind, true);
    return found;
  }
  std::vector<LaunchRecord> unfinished;
  for (const auto& timeline : timelines) {
    const Tick finished = std::max<Tick>(objects::finished_before(*timeline), 1);
    found.is_complete &= timeline->unlogged.get() < finished;
    add_unfinished(*timeline, finished, unfinished);
  }
  keep_likely(unfinished);
  std::stable_sort(unfinished.begin(), unfinished.end(),
                   [](auto& one, auto& other) { return one.launch.stamp < other.launch.stamp; });
  for (const LaunchRecord& each : unfinished) found.add(each, 0, true);
  return found;
}

}  // namespace unstick::diagnose
