#include "slicing/pacer.hpp"

#include <thread>

#include "deadline/limits.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/draining.hpp"
#include "options/settings.hpp"
#include "slicing/stream_lock.hpp"
#include "support/mutex.hpp"

namespace unstick::slicing {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// Far below the shortest watchdog, of 2 s, even with a queue of twice as much.
constexpr Duration budget_under_watchdog = 500ms;

/// The events take room in the driver's own queue, and a launch that finds the queue full waits for good.
constexpr size_t most_entries_of_a_stream = 64;

struct Pacers {
  SharedMutex<LockKind::pacers> mutex;
  std::map<const objects::Context*, Pacer> all;
};

/// Short waits are to end at once, and long ones to leave the processor free.
void pause(Duration waited) {
  if (waited < 200us) return std::this_thread::yield();
  std::this_thread::sleep_for(std::min<Duration>(waited / 8, 500us));
}

void throw_if_sticky(CUresult result) {
  if (driver::is_sticky(result)) throw driver::Failure(result, "the context has faulted");
}

}  // namespace

std::optional<Duration> Pacer::budget_for(CUdevice device) {
  if (const auto given = options::settings().slice)
    return given->count() != 0 ? std::optional<Duration>(*given) : std::nullopt;
  int has_watchdog = 0;
  DRIVER(cuDeviceGetAttribute)(&has_watchdog, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, device);
  return has_watchdog != 0 ? std::optional(budget_under_watchdog) : std::nullopt;
}

void Pacer::record_context(objects::Context& context) {
  const std::optional<Duration> allowed = budget_for(context.device());
  if (!allowed) return;
  auto& pacers = immortal<Pacers>();
  const std::lock_guard lock(pacers.mutex);
  pacers.all.try_emplace(&context, context, *allowed);
  StreamLock::begin_to_count();
  is_any = true;
}

void Pacer::forget(const objects::Context& context) {
  auto& pacers = immortal<Pacers>();
  const std::lock_guard lock(pacers.mutex);
  const auto found = pacers.all.find(&context);
  if (found == pacers.all.end()) return;
  const std::lock_guard its_lock(found->second.mutex_);
  found->second.queues_.clear();

  std::erase_if(pacers.all,
                [&](const auto& each) { return each.first != &context && each.first->is_destroyed(); });
}

Pacer* Pacer::find(const objects::Context& context) {
  auto& pacers = immortal<Pacers>();
  const std::shared_lock lock(pacers.mutex);
  const auto found = pacers.all.find(&context);
  return found != pacers.all.end() ? &found->second : nullptr;
}

void Pacer::collect_all() {
  auto& pacers = immortal<Pacers>();
  const std::shared_lock all_lock(pacers.mutex);
  for (auto& [context, pacer] : pacers.all) {
    const std::lock_guard lock(pacer.mutex_);
    pacer.collect();
  }
}

void Pacer::catch_up() {
  if (generation_ == driver::generation() && lifetime_ == context_.lifetime()) return;
  generation_ = driver::generation();
  lifetime_ = context_.lifetime();
  queues_.clear();
  idle_events_.clear();
  is_stalled_ = false;
}

void Pacer::collect() {
  catch_up();
  if (queues_.empty()) return;
  const driver::RelaxedCapture relaxed;
  for (auto each = queues_.begin(); each != queues_.end();) {
    Queue& queue = each->second;
    for (; !queue.entries.empty(); queue.entries.pop_front()) {
      const Entry& first = queue.entries.front();
      const CUresult result = DRIVER(cuEventQuery)(first.end);
      throw_if_sticky(result);
      if (result == CUDA_ERROR_NOT_READY) break;
      float milliseconds = 0;
      if (DRIVER(cuEventElapsedTime_v2)(&milliseconds, first.start, first.end) == CUDA_SUCCESS)
        first.finished(Duration(milliseconds / 1000));
      idle_events_.insert(idle_events_.end(), {first.start, first.end});
      queue.weight -= first.weight;
      queue.is_excused = is_stalled_ = false;
      ++finished_;
    }
    each = queue.entries.empty() ? queues_.erase(each) : std::next(each);
  }
}

bool Pacer::is_stalled() {
  const std::lock_guard lock(mutex_);
  collect();
  return is_stalled_;
}

bool Pacer::wait_until(FunctionRef<bool()> is_done, Duration patience) {
  const Clock::time_point start = Clock::now();
  Clock::time_point last_news = start;
  std::unique_lock lock(mutex_);
  for (uint64_t finished = finished_;;) {
    collect();
    if (is_done()) return true;
    const Clock::time_point now = Clock::now();
    if (std::exchange(finished, finished_) != finished_) last_news = now;
    if (now - last_news > patience) break;
    lock.unlock();
    pause(now - start);
    lock.lock();
  }
  stall();
  return false;
}

void Pacer::stall() {
  for (auto& [timeline, queue] : queues_) queue.is_excused = true;
  is_stalled_ = !queues_.empty();
}

void Pacer::mark_stalled() {
  const std::lock_guard lock(mutex_);
  stall();
}

bool Pacer::is_any_stuck() {
  const std::lock_guard lock(mutex_);
  collect();
  return std::any_of(queues_.begin(), queues_.end(), [](const auto& each) { return each.second.is_excused; });
}

void Pacer::wait_for_room(const objects::Stream& stream, Duration weight) {
  // Other threads' smaller launches might take the room each time.
  const auto end_of_politeness = Clock::now() + 4 * budget;
  const auto has_room = [&] {
    const auto own = queues_.find(stream.timeline());
    if (is_stalled_ || (own != queues_.end() && own->second.is_excused)) return true;
    if (own != queues_.end() && own->second.entries.size() >= most_entries_of_a_stream) return false;
    Duration backlog = weight;
    for (const auto& [timeline, queue] : queues_) backlog += queue.is_excused ? Duration() : queue.weight;
    return backlog <= budget * 1.001 || Clock::now() > end_of_politeness;
  };
  wait_until(has_room, std::min(2 * budget, patience_for(context_)));
}

CUevent Pacer::take_event() {
  CUevent event = nullptr;
  if (idle_events_.empty())
    return DRIVER(cuEventCreate)(&event, CU_EVENT_DEFAULT) == CUDA_SUCCESS ? event : nullptr;
  event = idle_events_.back();
  idle_events_.pop_back();
  return event;
}

Pacer::Timed Pacer::time(objects::Stream& stream, Duration weight, Finished finished,
                         FunctionRef<CUresult()> submit) {
  std::unique_lock lock(mutex_);
  catch_up();
  const auto own = queues_.find(stream.timeline());
  const bool is_full = own != queues_.end() && own->second.entries.size() >= most_entries_of_a_stream;
  const std::array events{is_full ? nullptr : take_event(), is_full ? nullptr : take_event()};
  lock.unlock();

  const auto record = [&](CUevent event) {
    return event != nullptr && DRIVER(cuEventRecord)(event, stream.driver_handle()) == CUDA_SUCCESS;
  };
  const bool has_start = record(events[0]);
  const CUresult result = submit();
  const bool is_timed = has_start && result == CUDA_SUCCESS && record(events[1]);
  lock.lock();
  if (is_timed) {
    Queue& queue = queues_[stream.timeline()];
    queue.entries.push_back({events[0], events[1], weight, std::move(finished)});
    queue.weight += weight;
  } else {
    std::copy_if(events.begin(), events.end(), std::back_inserter(idle_events_),
                 [](CUevent each) { return each != nullptr; });
  }
  return {result, is_timed};
}

Duration patience_for(const objects::Context& context) {
  const Pacer* pacer = Pacer::of(context);
  const Duration usual = std::max<Duration>(1s, pacer != nullptr ? 2 * pacer->budget : 0s);
  return std::min<Duration>(usual, deadline::limits::current() / 2);
}

bool wait_for_event(const objects::Context& context, CUevent event) {
  const driver::RelaxedCapture relaxed;
  const Duration patience = patience_for(context);
  for (const Clock::time_point start = Clock::now();; pause(Clock::now() - start)) {
    const CUresult result = DRIVER(cuEventQuery)(event);
    throw_if_sticky(result);
    if (result != CUDA_ERROR_NOT_READY || Clock::now() - start > patience) return result == CUDA_SUCCESS;
  }
}

bool wait_until_idle(objects::Context& context) {
  Pacer* pacer = Pacer::of(context);
  // An event for a whole context would end its captures.
  const std::shared_lock no_new_captures(objects::captures::gate());
  if (objects::captures::any_open() || (pacer != nullptr && pacer->is_any_stuck())) return false;
  const CUresult result = objects::drain(context, [&](CUevent end) {
    return wait_for_event(context, end) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
    throw driver::Failure(result, "waiting for the GPU to be idle returned " + driver::error_name(result));
  const bool is_idle = result == CUDA_SUCCESS;
  if (!is_idle && pacer != nullptr) pacer->mark_stalled();
  return is_idle;
}

}  // namespace unstick::slicing
