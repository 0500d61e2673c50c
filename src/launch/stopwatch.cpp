#include "launch/stopwatch.hpp"

#include <algorithm>
#include <map>

namespace unstick::launch {

void Stopwatch::look(const std::vector<Running>& running, Duration elapsed) {
  ++looks_;
  std::map<std::pair<const state::Trail*, uint32_t>, Timed> earlier;
  for (Timed& each : timed_) {
    each.time += elapsed;
    earlier.emplace(std::pair(each.trail, each.footprint.end_mark), each);
  }
  timed_.clear();
  for (const Running& each : running) {
    const auto same = earlier.extract({each.trail, each.footprint.end_mark});
    timed_.push_back(same ? Timed{each, same.mapped().first_look, same.mapped().time}
                          : Timed{each, looks_, {}});
  }
  for (const auto& [key, ended] : earlier) {
    for (Timed& each : timed_) {
      // A lower number is a higher priority.
      if (each.device == ended.device &&
          (ended.first_look <= each.first_look || ended.priority < each.priority))
        each.time -= std::min(each.time, ended.time);
    }
  }
}

bool Stopwatch::may_keep_waiting(const Timed& one, const Timed& other) {
  if (&one == &other || one.device != other.device || !one.may_fill_gpu) return false;
  if (one.priority < other.priority) return true;
  if (one.first_look != other.first_look) return one.first_look < other.first_look;
  return !other.footprint.was_ready || one.footprint.queued_at < other.footprint.queued_at;
}

std::optional<Overrun> Stopwatch::overrun(Duration deadline) const {
  const auto first =
      std::find_if(timed_.begin(), timed_.end(), [&](auto& each) { return each.time >= deadline; });
  if (first == timed_.end()) return std::nullopt;
  Overrun found{first->device, {}, std::nullopt};
  for (const Timed& each : timed_) {
    if (each.device != found.device) continue;
    const auto holds_it_up = [&](const Timed& other) { return may_keep_waiting(other, each); };
    if (!found.culprit && each.time >= deadline && std::none_of(timed_.begin(), timed_.end(), holds_it_up))
      found.culprit = found.running.size();
    found.running.push_back(each);
  }
  return found;
}

}  // namespace unstick::launch
