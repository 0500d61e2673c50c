#include "objects/core/event_times.hpp"

#include <chrono>
#include <limits>
#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include "objects/core/captures.hpp"
#include "support/mutex.hpp"

namespace unstick::objects::event_times {
namespace {

/// The driver gives a distance as a float, so only the distance from a recent anchor is exact.
constexpr double anchor_lasts_ms = 1000;

double host_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

/// The GPU's clock, as one context of one instance shows it.
struct GpuClock {
  CUevent anchor = nullptr;
  double anchor_ms = 0;
  double anchored_at = 0;  ///< On the host's clock.

  /// What to add for the host's time. No event finishes before it is recorded, and one on an idle stream
  /// finishes at once, so the greatest difference so far is the best estimate.
  double to_host = std::numeric_limits<double>::lowest();

  CUresult read(CUevent event, double recorded_at, double& time) {
    float distance = 0;
    const CUresult result =
        DRIVER(cuEventElapsedTime_v2)(&distance, anchor != nullptr ? anchor : event, event);
    if (result != CUDA_SUCCESS) return result;
    time = anchor_ms + distance;
    to_host = std::max(to_host, recorded_at - time);
    return result;
  }

  /// Takes over an event of unstick's own, unless the event has yet to finish.
  bool anchor_on(CUevent event, double recorded_at) {
    double time = 0;
    if (read(event, recorded_at, time) != CUDA_SUCCESS) return false;
    if (anchor != nullptr) DRIVER(cuEventDestroy_v2)(anchor);
    std::tie(anchor, anchor_ms, anchored_at) = std::tuple(event, time, recorded_at);
    return true;
  }
};

/// One stream's unread records, the oldest first, and an anchor that is queued among them.
struct Queue {
  std::list<Event*> events;
  CUevent anchor = nullptr;
  double anchored_at = 0;
};

struct Record {
  driver::Generation generation = driver::generation();
  double recorded_at = host_ms();
  bool ran = true;
  std::shared_ptr<GpuClock> clock;  ///< Null until the event's time has been read.
  double time = 0;
  Queue* queue = nullptr;
  std::list<Event*>::iterator place;
};

/// Null if the driver refuses, in which case it will refuse the program's own record too.
CUevent record_anchor(Context& context, CUstream stream) {
  const driver::RelaxedCapture relaxed;
  const InContext in_it(context);
  CUevent made = nullptr;
  if (DRIVER(cuEventCreate)(&made, CU_EVENT_DEFAULT) != CUDA_SUCCESS) return nullptr;
  if (DRIVER(cuEventRecord)(made, stream) == CUDA_SUCCESS) return made;
  DRIVER(cuEventDestroy_v2)(made);
  return nullptr;
}

struct Times {
  Mutex<LockKind::event_times> mutex;
  std::unordered_map<Event*, Record> records;
  std::map<const Context*, std::shared_ptr<GpuClock>> clocks;
  std::map<std::pair<const Context*, const Timeline*>, Queue> queues;

  const std::shared_ptr<GpuClock>& clock_of(const Context& context) {
    std::shared_ptr<GpuClock>& clock = clocks[&context];
    return clock ? clock : clock = std::make_shared<GpuClock>();
  }

  Queue& queue_of(Stream& stream) {
    detail::any_unread = true;
    return queues[{&stream.context(), stream.timeline().get()}];
  }

  static void dequeue(Record& record) {
    if (record.queue != nullptr) std::exchange(record.queue, nullptr)->events.erase(record.place);
  }

  CUresult read(Event& event, Record& record) {
    const std::shared_ptr<GpuClock>& clock = clock_of(event.context());
    if (clock->anchor == nullptr) return CUDA_ERROR_NOT_READY;
    const CUresult result = clock->read(event.driver_handle(), record.recorded_at, record.time);
    if (result == CUDA_SUCCESS) record.clock = clock;
    return result;
  }

  /// Throws `driver::Failure`.
  void anchor_now(Context& context) {
    const driver::ScopedContext scope(context.driver_handle());
    const double now = host_ms();
    CUevent anchor = record_anchor(context, context.side_stream());
    DRIVER(cuEventSynchronize).or_throw(anchor);
    clock_of(context)->anchor_on(anchor, now);
  }

  void read_finished() {
    std::optional<driver::RelaxedCapture> relaxed;
    if (captures::any_open()) relaxed.emplace();
    for (auto& [key, queue] : queues) {
      if (queue.anchor != nullptr && clock_of(*key.first)->anchor_on(queue.anchor, queue.anchored_at))
        queue.anchor = nullptr;
    }
    for (auto& [key, queue] : queues) {
      while (!queue.events.empty()) {
        Record& oldest = records.at(queue.events.front());
        if (read(*queue.events.front(), oldest) == CUDA_ERROR_NOT_READY) break;
        dequeue(oldest);
      }
    }
    std::erase_if(
        queues, [](const auto& each) { return each.second.events.empty() && each.second.anchor == nullptr; });
    detail::any_unread = !queues.empty();
  }

  /// The work of `context` has ended, or of all contexts if it is null.
  void drop_queues(const Context* context) {
    const auto has_ended = [&](const Context* each) { return context == nullptr || each == context; };
    for (auto& [key, queue] : queues) {
      while (has_ended(key.first) && !queue.events.empty()) dequeue(records.at(queue.events.front()));
    }
    std::erase_if(queues, [&](const auto& each) { return has_ended(each.first.first); });
    std::erase_if(clocks, [&](const auto& each) { return has_ended(each.first); });
  }
};

}  // namespace

void stop_reading(Event& event) {
  if (!event.is_timed()) return;
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  if (const auto found = times.records.find(&event); found != times.records.end())
    Times::dequeue(found->second);
}

void prepare(Stream& stream) {
  auto& times = immortal<Times>();
  const double now = host_ms();
  std::unique_lock lock(times.mutex);
  const GpuClock& clock = *times.clock_of(stream.context());
  const bool is_fresh = clock.anchor != nullptr && now - clock.anchored_at < anchor_lasts_ms;
  if (is_fresh || times.queue_of(stream).anchor != nullptr) return;
  // A record may wait for room in the stream.
  lock.unlock();
  CUevent anchor = record_anchor(stream.context(), stream.driver_handle());
  lock.lock();
  Queue& queue = times.queue_of(stream);
  if (queue.anchor == nullptr) {
    std::tie(queue.anchor, queue.anchored_at) = std::pair(anchor, now);
  } else if (anchor != nullptr) {
    DRIVER(cuEventDestroy_v2)(anchor);
  }
}

void mark_recorded(Event& event, Stream* stream, bool ran) {
  if (!event.is_timed()) return;
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  Record& record = times.records[&event];
  Times::dequeue(record);
  record = {};
  record.ran = ran;
  if (stream == nullptr || !ran) return;
  record.queue = &times.queue_of(*stream);
  record.place = record.queue->events.insert(record.queue->events.end(), &event);
}

void forget(Event& event) {
  if (!event.is_timed()) return;
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  if (auto node = times.records.extract(&event)) Times::dequeue(node.mapped());
}

void forget(const Context& context) {
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  times.drop_queues(&context);
  std::erase_if(times.records, [&](const auto& each) { return &each.first->context() == &context; });
}

void detail::read_finished() {
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  times.read_finished();
}

void read_all() {
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  std::set<const Context*> anchored;
  for (auto& [event, record] : times.records) {
    if (!record.ran || record.generation != driver::generation()) continue;
    if (anchored.insert(&event->context()).second) times.anchor_now(event->context());
    if (!record.clock) times.read(*event, record);
  }
}

void evict() {
  auto& times = immortal<Times>();
  const std::lock_guard lock(times.mutex);
  times.drop_queues(nullptr);
}

CUresult elapsed(float* milliseconds, Event& start, Event& end, FunctionRef<CUresult()> in_driver) {
  auto& times = immortal<Times>();
  std::unique_lock lock(times.mutex);
  const auto first = times.records.find(&start);
  const auto last = times.records.find(&end);
  const bool are_recorded = first != times.records.end() && last != times.records.end();
  if (are_recorded && (!first->second.ran || !last->second.ran)) return CUDA_ERROR_INVALID_HANDLE;
  const auto is_here = [](const auto& each) { return each->second.generation == driver::generation(); };
  if (milliseconds == nullptr || !are_recorded || (is_here(first) && is_here(last)))
    return lock.unlock(), in_driver();

  times.read_finished();
  for (const auto& each : {first, last}) {
    if (each->second.clock) continue;
    if (!is_here(each)) return CUDA_ERROR_INVALID_HANDLE;
    // A record that is on no stream has no anchor before it.
    if (times.clock_of(each->first->context())->anchor == nullptr) {
      if (const CUresult result = DRIVER(cuEventQuery)(each->first->driver_handle()); result != CUDA_SUCCESS)
        return result;
      times.anchor_now(each->first->context());
    }
    if (const CUresult result = times.read(*each->first, each->second); result != CUDA_SUCCESS) return result;
  }
  const Record& from = first->second;
  const Record& to = last->second;
  *milliseconds = static_cast<float>(to.time - from.time + (to.clock->to_host - from.clock->to_host));
  return CUDA_SUCCESS;
}

}  // namespace unstick::objects::event_times
