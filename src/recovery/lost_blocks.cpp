#include "recovery/lost_blocks.hpp"

#include "diagnose/markers.hpp"
#include "lost_work/blocks.hpp"
#include "lost_work/in_place.hpp"
#include "lost_work/task_errors.hpp"
#include "lost_work/updates.hpp"

namespace unstick::recovery {
namespace {

using lost_work::Place;

/// If every suspect is on one stream, all that was ahead of the first had finished.
struct BeforeSuspects {
  explicit BeforeSuspects(const diagnose::Candidates& suspects) {
    if (!suspects.is_complete || suspects.all.empty()) return;
    log = suspects.all.front().record.in_order_on;
    for (const diagnose::Candidate& each : suspects.all) {
      if (each.record.in_order_on != log) log = nullptr;
      works = std::min(works, each.record.works_before);
    }
  }

  const objects::LaunchLog* log = nullptr;
  uint64_t works = UINT64_MAX;
};

/// The caller holds the log's lock.
bool has_marker_come(const objects::LaunchLog& log, uint32_t mark) {
  return diagnose::markers::is_current(log.marker) && diagnose::markers::has_come_to(log.marker, mark);
}

std::vector<objects::Pointers> arguments_of_foreign_losses(objects::Timeline& stream) {
  std::vector<objects::Pointers> found;
  if (objects::is_unfinished(stream, stream.unlogged.get())) found.emplace_back().is_cut = true;
  objects::LaunchLog& log = *stream.log;
  const std::lock_guard lock(log.mutex);
  for (size_t i = 0; i < log.launches.size(); ++i) {
    const objects::LaunchRecord& each = log.launches[i];
    if (each.is_foreign && objects::is_unfinished(stream, each.launch.stamp) &&
        !has_marker_come(log, each.end_mark))
      found.push_back(each.pointers);
  }
  return found;
}

}  // namespace

void find_lost_blocks(const std::vector<std::shared_ptr<objects::Timeline>>& streams,
                      const diagnose::Candidates& suspects) {
  if (!lost_work::blocks::are_followed()) return;
  const BeforeSuspects before(suspects);
  const auto has_finished = [&](const Place& place) {
    if (place.is_confirmed()) return true;
    objects::LaunchLog& log = *place.timeline->log;
    const std::lock_guard lock(log.mutex);
    return (&log == before.log && place.point.number <= before.works) ||
           has_marker_come(log, place.point.end_mark);
  };
  lost_work::blocks::record_fault(has_finished);
  lost_work::task_errors::record_fault(has_finished);
  lost_work::updates::record_fault(has_finished);
  lost_work::in_place::record_fault(has_finished);
  for (const auto& stream : streams) {
    for (const objects::Pointers& each : arguments_of_foreign_losses(*stream))
      lost_work::blocks::record_foreign_loss(each);
  }
}

}  // namespace unstick::recovery
