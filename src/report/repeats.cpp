#include "report/repeats.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include "report/publish.hpp"
#include "report/render.hpp"
#include "support/immortal.hpp"
#include "support/mutex.hpp"

namespace unstick::report {
namespace {

constexpr size_t most_shown_of_a_group = 3;
constexpr size_t most_shown_of_a_kind = 20;
constexpr size_t most_told_apart = 1000;
constexpr size_t most_summary_lines = 5;
constexpr std::chrono::minutes between_summaries{1};

/// Events of one group have the same kind of fix.
std::string group_of(const Event& event) {
  if (event.kind == Event::Kind::out_of_memory) return event.shortage.is_pinned ? "pinned" : "device";
  return fmt::format("{} {} {}", static_cast<int>(event.kind), event.refusal.cause,
                     event.kernel.value_or(""));
}

std::string identity_of(const Event& event) {
  return fmt::format("{}\n{} {} {} {}", group_of(event), event.device, event.refusal.reason,
                     event.shortage.call, event.shortage.requested.value_or(0));
}

class Repeats {
 public:
  Repeats() {
    std::atexit([] { immortal<Repeats>().at_exit(); });
  }

  journal::Entry add(Event event) {
    const std::lock_guard lock(mutex_);
    const std::string identity = identity_of(event);
    if (const auto known = tallies_.find(identity); known != tallies_.end()) {
      event.count = known->second.latest.count + 1;
      known->second.latest = event;
    } else if (distinct_[event.kind] >=
               (shown_by_group_.contains(group_of(event)) ? 1 : 2) * most_told_apart) {
      ++unreported_others_;
    } else {
      ++distinct_[event.kind];
      const bool is_shown = has_room_to_show(event);
      (is_shown ? publish : record)(event);
      tallies_.emplace(identity, Tally{event, is_shown ? 1U : 0U, 1});
    }
    if (std::chrono::steady_clock::now() >= next_summary_) summarise();
    return journal::add(std::move(event));
  }

 private:
  struct Tally {
    Event latest;
    uint64_t shown;
    uint64_t recorded;
  };

  bool has_room_to_show(const Event& event) {
    size_t& of_group = shown_by_group_[group_of(event)];
    size_t& of_kind = shown_by_kind_[event.kind];
    if (of_group == most_shown_of_a_group || of_kind == most_shown_of_a_kind) return false;
    ++of_group;
    ++of_kind;
    return true;
  }

  void at_exit() {
    // A forked child has its parent's counts, and maybe its lock.
    if (getpid() != process_) return;
    const std::lock_guard lock(mutex_);
    summarise();
  }

  void summarise() {
    next_summary_ = std::chrono::steady_clock::now() + between_summaries;
    std::vector<Tally*> news;
    for (auto& [identity, tally] : tallies_) {
      if (std::exchange(tally.recorded, tally.latest.count) < tally.latest.count) record(tally.latest);
      if (tally.shown < tally.latest.count) news.push_back(&tally);
    }
    std::stable_sort(news.begin(), news.end(), [](const Tally* one, const Tally* other) {
      return one->latest.count > other->latest.count;
    });
    for (size_t i = 0; i < news.size(); ++i) {
      const uint64_t unshown = news[i]->latest.count - std::exchange(news[i]->shown, news[i]->latest.count);
      if (i < most_summary_lines && news[i]->latest.count > 1) {
        say(to_summary(news[i]->latest));
      } else {
        unreported_others_ += unshown;
      }
    }
    if (unreported_others_ == 0) return;
    say(fmt::format(
        "{} more like those were not shown; --report lists the first {} different ones of each kind",
        with_commas(std::exchange(unreported_others_, 0)), with_commas(most_told_apart)));
  }

  const pid_t process_ = getpid();
  Mutex<LockKind::repeats> mutex_;
  std::map<std::string, Tally> tallies_;
  std::map<std::string, size_t> shown_by_group_;
  std::map<Event::Kind, size_t> shown_by_kind_;
  std::map<Event::Kind, size_t> distinct_;  // There is room beyond the limit for the first of a group.
  uint64_t unreported_others_ = 0;
  std::chrono::steady_clock::time_point next_summary_ = std::chrono::steady_clock::now() + between_summaries;
};

}  // namespace

journal::Entry publish_or_count(Event event) { return immortal<Repeats>().add(std::move(event)); }

}  // namespace unstick::report
