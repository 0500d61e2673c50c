#include "diagnose/trace.hpp"

#include <thread>

#include "deadline/limits.hpp"
#include "diagnose/callers.hpp"
#include "diagnose/log.hpp"
#include "diagnose/markers.hpp"
#include "diagnose/python_lines.hpp"
#include "report/publish.hpp"

namespace unstick::diagnose::trace {
namespace {

using Clock = std::chrono::steady_clock;
using objects::LaunchLog;

/// One more than the generation, so that 0 is none.
std::atomic<driver::Generation> last_gap = 0;
std::atomic<bool> has_reported_gap = false;

/// The other thread may be stuck in the driver, behind work that only this one can release. False if that
/// seems to be the case.
bool wait_for_none(const std::atomic<int>& threads) {
  if (threads == 0) return true;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(20);
  while (threads != 0 && Clock::now() < end) std::this_thread::yield();
  return threads == 0;
}

/// The other side of a `HoldUp`.
class Marking {
 public:
  explicit Marking(objects::ContextProgress& progress) : progress_(progress) {
    for (bool is_patient = true; ++progress.marking, progress.holding_up != 0;) {
      is_crowded_ = !is_patient;
      if (is_crowded_) break;
      --progress.marking;
      is_patient = wait_for_none(progress.holding_up);
    }
  }
  Marking(const Marking&) = delete;
  Marking& operator=(const Marking&) = delete;
  ~Marking() { --progress_.marking; }

  bool was_intruded_on() const { return is_crowded_ || progress_.intrusions != intrusions_; }

 private:
  objects::ContextProgress& progress_;
  const uint64_t intrusions_ = progress_.intrusions;
  bool is_crowded_ = false;
};

bool may_have_to_wait(Timeline& timeline) {
  bool may_wait =
      timeline.log->has_waited.load(std::memory_order_relaxed) && timeline.log->has_waited.exchange(false);
  if (timeline.order != Timeline::Order::independent && timeline.progress.last_ordered_launch != &timeline) {
    timeline.progress.last_ordered_launch = &timeline;
    may_wait = true;
  }
  return may_wait;
}

/// False if the mark will never be written, though the instance is healthy.
bool write_mark(LaunchLog& log, CUstream stream) {
  const CUresult result = markers::write_mark(log, stream);
  if (result == CUDA_SUCCESS || driver::is_sticky(result)) return true;
  // Otherwise it is the stream that is at fault, and the launch is refused for the same reason.
  if (result != CUDA_ERROR_STREAM_CAPTURE_IMPLICIT && result != CUDA_ERROR_DEINITIALIZED)
    report_gap("cuStreamWriteValue32 returned " + driver::error_name(result));
  return false;
}

/// The caller holds the launch log's lock.
void drop_finished(LaunchLog& log) {
  while (!log.traced.empty() && markers::has_come_to(log.marker, log.traced.front().end_mark))
    log.traced.pop_front();
}

void add_traced(LaunchLog& log, objects::LaunchRecord& entry) {
  // The GPU keeps writing the marker's cache line, so reading it is slow.
  constexpr size_t between_looks = 32;
  entry.queued_at = Clock::now();
  const std::lock_guard lock(log.mutex);
  if (log.traced.size() % between_looks == between_looks - 1) drop_finished(log);
  log.traced.push_back(entry);
}

void take_back_traced(LaunchLog& log) {
  const std::lock_guard lock(log.mutex);
  log.traced.pop_back();
}

CUresult between_marks(objects::Stream& stream, objects::LaunchRecord& entry,
                       FunctionRef<CUresult()> submit) {
  Timeline& timeline = *stream.timeline();
  LaunchLog& log = *timeline.log;
  CUstream driver_side = stream.driver_handle();
  std::optional<Marking> marking;
  if (is_timing()) {
    entry.deadline = deadline::limits::current();
    marking.emplace(timeline.progress);
    entry.begun_at = Clock::now();
  }

  // A deadline always needs the first mark: another stream's wait can hold up a queue that the two share.
  const bool needs_start = may_have_to_wait(timeline) || marking;
  entry.was_ready = !objects::is_unfinished(timeline);
  entry.start_mark = log.last_mark + (needs_start ? 1 : 0);
  entry.end_mark = entry.start_mark + 1;
  if (needs_start && !write_mark(log, driver_side)) return submit();

  // The launch is listed only once the call has returned, since the call may first compile the kernel.
  const bool blocks = launches_block();
  if (blocks) add_traced(log, entry);
  const CUresult result = submit();
  const bool may_have_run = result == CUDA_SUCCESS || (blocks && driver::is_sticky(result));
  const bool is_marked = may_have_run && write_mark(log, driver_side);
  entry.is_marked = is_marked;
  entry.may_wait |= marking && marking->was_intruded_on();
  if (is_marked && !blocks) add_traced(log, entry);
  if (!is_marked && blocks) take_back_traced(log);
  return result;
}

}  // namespace

void report_gap(const std::string& why) {
  last_gap = driver::generation() + 1;
  if (!has_reported_gap.exchange(true))
    report::say("a launch can't be traced, and no deadline applies to it: " + why);
}

void begin_timing() {
  if (!is_on() && !objects::Context::all_active().empty()) last_gap = driver::generation() + 1;
  turn_on();
  detail::is_timing = true;
}

bool is_whole() { return is_on() && last_gap != driver::generation() + 1; }

CUresult mark(objects::Stream& stream, objects::LaunchRecord& entry, FunctionRef<CUresult()> submit) {
  LaunchLog& log = *stream.timeline()->log;
  entry.callers = current_callers(entry.launch.kernel);
  if (is_on()) entry.python_line = python_lines::current();
  const objects::InContext in_its_context(stream.context());
  const std::lock_guard marking_mutex(log.marking_mutex);
  try {
    if (!markers::is_current(log.marker)) markers::renew(stream);
  } catch (const driver::Failure& failure) {
    if (!driver::is_sticky(failure.code())) report_gap(failure.what());
    return submit();
  }
  return between_marks(stream, entry, submit);
}

void HoldUp::begin(Timeline& timeline) {
  timeline.log->has_waited = true;
  if (timeline.order == Timeline::Order::legacy) timeline.progress.last_ordered_launch = nullptr;
  progress_ = &timeline.progress;
  ++progress_->holding_up;
  if (!wait_for_none(progress_->marking)) ++progress_->intrusions;
}

std::vector<deadline::Running> running() {
  std::vector<deadline::Running> found;
  for (const std::shared_ptr<LaunchLog>& log : markers::all_logs()) {
    const std::lock_guard lock(log->mutex);
    const objects::Marker& marker = log->marker;
    if (!markers::is_current(marker)) continue;
    drop_finished(*log);
    if (log->traced.empty() || !markers::has_come_to(marker, log->traced.front().start_mark)) continue;
    const objects::LaunchRecord& first = log->traced.front();
    const bool is_large =
        first.launch.graph != 0 || report::volume_of(first.launch.grid) >= marker.multiprocessors / 2;
    found.push_back(
        {log.get(), marker.context->device(), marker.priority, is_large, first, log->traced.size() - 1});
  }
  std::sort(found.begin(), found.end(), [](const deadline::Running& one, const deadline::Running& other) {
    return one.entry.queued_at < other.entry.queued_at;
  });
  return found;
}

}  // namespace unstick::diagnose::trace
