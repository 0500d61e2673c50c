#include "deadline/stopwatch.hpp"

#include <algorithm>
#include <map>

namespace unstick::deadline {

namespace {

/// A lower number is a higher priority.
bool outranks(const Running& one, const Running& other) {
  return one.device == other.device && one.may_fill_gpu && one.priority < other.priority;
}

/// Whether two threads queued the launches at once, so that either may lie between the other's marks in the
/// legacy stream's order.
bool were_interleaved(const Running& one, const Running& other) {
  return one.entry.begun_at < other.entry.queued_at && other.entry.begun_at < one.entry.queued_at;
}

}  // namespace

void Stopwatch::look(const std::vector<Running>& running, Duration elapsed) {
  ++looks_;
  std::map<std::pair<const objects::LaunchLog*, uint32_t>, Timed> earlier;
  for (Timed& each : timed_) {
    each.time += elapsed;
    earlier.emplace(std::pair(each.log, each.entry.end_mark), each);
  }
  timed_.clear();
  for (const Running& each : running) {
    const auto same = earlier.extract({each.log, each.entry.end_mark});
    timed_.push_back(same ? Timed{each, same.mapped().first_look, same.mapped().time}
                          : Timed{each, looks_, {}});
  }
  for (const auto& [key, ended] : earlier) {
    for (Timed& each : timed_) {
      if (each.device == ended.device &&
          (ended.first_look <= each.first_look || outranks(ended, each) || were_interleaved(ended, each))) {
        each.time -= std::min(each.time, ended.time);
      }
    }
  }
}

bool Stopwatch::is_overdue(const Timed& launch) const {
  const Duration deadline = launch.entry.deadline;
  // A launch that outranks this one, or is ahead of it and allowed longer, answers to a deadline of its own.
  return std::all_of(timed_.begin(), timed_.end(), [&](const Timed& other) {
    const bool excuses_it =
        outranks(other, launch) || (other.entry.deadline > deadline && may_keep_waiting(other, launch));
    return launch.time - (excuses_it ? other.time : Duration()) >= deadline;
  });
}

bool Stopwatch::is_any_spared() const {
  return std::any_of(timed_.begin(), timed_.end(), [](const Timed& each) {
    return each.entry.may_wait && each.time >= each.entry.deadline;
  });
}

bool Stopwatch::may_keep_waiting(const Timed& one, const Timed& other) {
  if (&one == &other || one.device != other.device) return false;
  if (outranks(one, other) || were_interleaved(one, other)) return true;
  if (!one.may_fill_gpu) return false;
  if (one.first_look != other.first_look) return one.first_look < other.first_look;
  return !other.entry.was_ready || one.entry.queued_at < other.entry.queued_at;
}

std::optional<Overrun> Stopwatch::overrun() const {
  const auto is_to_end = [&](const Timed& each) {
    return each.time >= each.entry.deadline && !each.entry.may_wait && is_overdue(each);
  };
  const auto first = std::find_if(timed_.begin(), timed_.end(), is_to_end);
  if (first == timed_.end()) return std::nullopt;
  Overrun found{first->device, first->entry.deadline, {}, std::nullopt};
  for (const Timed& each : timed_) {
    if (each.device != found.device) continue;
    const auto holds_it_up = [&](const Timed& other) { return may_keep_waiting(other, each); };
    if (!found.culprit && is_to_end(each) && std::none_of(timed_.begin(), timed_.end(), holds_it_up))
      found.culprit = found.running.size();
    found.running.push_back(each);
  }
  return found;
}

}  // namespace unstick::deadline
