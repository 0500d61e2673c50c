#include "diagnose/log.hpp"

#include <algorithm>
#include <bit>
#include <string_view>

#include "diagnose/markers.hpp"
#include "driver/environment.hpp"

namespace unstick::diagnose {
namespace {

using objects::Launch;
using objects::LaunchLog;
using objects::LaunchRecord;

constexpr unsigned launches_between_marks = 8;
constexpr size_t shortest_log = 16;

/// The driver's own queue holds about a thousand.
constexpr size_t longest_log = 4096;

/// The arrays' own comparison is a call to memcmp.
bool is_same(const std::array<unsigned, 3>& one, const std::array<unsigned, 3>& other) {
  return one[0] == other[0] && one[1] == other[1] && one[2] == other[2];
}

[[gnu::always_inline]] inline bool is_repeat(const Launch& one, const Launch& other) {
  return one.kernel == other.kernel && one.graph == other.graph && is_same(one.grid, other.grid) &&
         is_same(one.block, other.block) && one.met_fault == other.met_fault;
}

bool is_same(const objects::Pointers& one, const objects::Pointers& other) {
  uint64_t differences = (one.count ^ other.count) | (one.nulls ^ other.nulls);
  for (size_t i = 0; i < one.count && differences == 0; ++i)
    differences = std::bit_cast<uint64_t>(one.words[i]) ^ std::bit_cast<uint64_t>(other.words[i]);
  return differences == 0;
}

/// The caller holds the log's lock.
void drop_finished(Timeline& timeline) {
  LaunchLog& log = *timeline.log;
  const Tick finished = objects::finished_before(timeline);
  const bool has_marker = markers::is_current(log.marker);
  while (log.launches.size() > shortest_log) {
    const LaunchRecord& first = log.launches.front();
    if (first.launch.stamp >= finished && !(has_marker && markers::has_come_to(log.marker, first.end_mark))) {
      if (log.launches.size() < longest_log) break;
      timeline.unlogged.raise(first.launch.stamp);
    }
    log.launches.pop_front();
  }
}

}  // namespace

void write_sparse_mark(objects::Stream& stream) {
  Timeline& timeline = *stream.timeline();
  LaunchLog& log = *timeline.log;
  log.is_mark_due = false;
  if (!objects::is_unfinished(timeline)) return;
  // Another thread may be stuck in the driver, behind work that only this one can release.
  const std::unique_lock marking(log.marking_mutex, std::try_to_lock);
  if (!marking) return;
  try {
    const objects::InContext in_its_context(stream.context());
    if (!markers::is_current(log.marker)) markers::renew(stream);
    markers::write_mark(log, stream.driver_handle());
  } catch (const driver::Failure&) {
    // There will only be more suspects.
  }
}

void log(Timeline& timeline, LaunchRecord& entry) {
  LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  if (!entry.is_marked) entry.end_mark = log.claimed_mark.load(std::memory_order_acquire) + 1;
  LaunchRecord* last = log.launches.empty() ? nullptr : &log.launches.back();
  const bool is_last_open =
      last != nullptr && last->end_mark == entry.end_mark && is_unfinished(timeline, last->launch.stamp);
  const bool is_like_last =
      last != nullptr && is_repeat(last->launch, entry.launch) && is_same(last->pointers, entry.pointers);
  if (is_last_open && is_like_last && last->start_mark == entry.start_mark &&
      last->launch.task == entry.launch.task) {
    ++last->launch.count;
    last->launch.stamp = std::max(last->launch.stamp, entry.launch.stamp);
    last->pointers.frees = entry.pointers.frees;
    return;
  }
  log.unmarked = is_last_open ? log.unmarked + 1 : 1;
  // The GPU keeps writing the marker's cache line, so reading it is slow.
  if (++log.entries % launches_between_marks == 0) drop_finished(timeline);
  log.launches.push_back(entry);
  if (log.unmarked >= launches_between_marks || (!is_like_last && entry.stands_out))
    log.is_mark_due.store(true, std::memory_order_relaxed);
}

bool is_last_launch(Timeline& timeline, const Launch& launch) {
  LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  return !log.launches.empty() && is_repeat(log.launches.back().launch, launch);
}

bool was_given(Timeline& timeline, Range buffer, Tick since) {
  LaunchLog& log = *timeline.log;
  const std::lock_guard lock(log.mutex);
  for (size_t i = 0; i < log.launches.size(); ++i) {
    const objects::Pointers& given = log.launches[i].pointers;
    if (log.launches[i].launch.stamp > since &&
        std::any_of(given.words.begin(), given.words.begin() + given.count,
                    [&](auto each) { return buffer.contains(each.address); }))
      return true;
  }
  return false;
}

bool launches_block() {
  static const bool is_set = [] {
    const char* value = driver::environment::get("CUDA_LAUNCH_BLOCKING");
    return value != nullptr && std::string_view(value) == "1";
  }();
  return is_set;
}

}  // namespace unstick::diagnose
