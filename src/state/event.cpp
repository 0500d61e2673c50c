#include "state/event.hpp"

#include <chrono>
#include <map>

#include "state/captures.hpp"

namespace unstick::state {
namespace {

/// An event whose time on the host's clock is known.
struct Anchor {
  CUevent event = nullptr;
  double milliseconds = 0;
};

/// Written only during a switch.
using Anchors = std::map<const Context*, Anchor>;

/// It lasts as long as its context does.
Anchor drop_anchor(Context& context) {
  const driver::ScopedContext scope(context.real());
  Anchor anchor;
  DRIVER(cuEventCreate).or_throw(&anchor.event, CU_EVENT_DEFAULT);
  DRIVER(cuEventRecord).or_throw(anchor.event, CU_STREAM_LEGACY);
  DRIVER(cuEventSynchronize).or_throw(anchor.event);
  const std::chrono::duration<double, std::milli> now = std::chrono::steady_clock::now().time_since_epoch();
  anchor.milliseconds = now.count();
  return anchor;
}

CUresult time_from(const Anchor& anchor, CUevent event, double& milliseconds) {
  float since = 0;
  const CUresult result = DRIVER(cuEventElapsedTime_v2)(&since, anchor.event, event);
  milliseconds = anchor.milliseconds + since;
  return result;
}

}  // namespace

CUevent Event::rebuild() {
  const driver::ScopedContext scope(context_.real());
  CUevent made = nullptr;
  DRIVER(cuEventCreate).or_throw(&made, flags_);
  captures::rejoin(*this, made);
  return made;
}

void Event::note_recorded(bool ran) {
  timed_in_.store(ran && (flags_ & CU_EVENT_DISABLE_TIMING) == 0 ? driver::generation() : never,
                  std::memory_order_relaxed);
  saved_time_.store(0, std::memory_order_relaxed);
  dropped_.store(!ran, std::memory_order_relaxed);
}

CUresult Event::host_time(double& milliseconds) {
  milliseconds = saved_time_;
  if (!is_timed_here()) return milliseconds != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
  const Anchors& anchors = immortal<Anchors>();
  const auto anchor = anchors.find(&context_);
  return anchor == anchors.end() ? CUDA_ERROR_INVALID_HANDLE
                                 : time_from(anchor->second, real(), milliseconds);
}

CUresult Event::elapsed(float* milliseconds, Event& start, Event& end, FunctionRef<CUresult()> in_driver) {
  if (start.dropped_ || end.dropped_) return CUDA_ERROR_INVALID_HANDLE;
  const auto is_carried = [](const Event& event) { return !event.is_timed_here() && event.saved_time_ != 0; };
  if (milliseconds == nullptr || (!is_carried(start) && !is_carried(end))) return in_driver();
  double from = 0;
  double to = 0;
  if (const CUresult result = start.host_time(from); result != CUDA_SUCCESS) return result;
  if (const CUresult result = end.host_time(to); result != CUDA_SUCCESS) return result;
  *milliseconds = static_cast<float>(to - from);
  return CUDA_SUCCESS;
}

void Event::save_times() {
  Anchors fresh;
  for (const auto& event : registry<Event>().all()) {
    if (!event->is_timed_here()) continue;
    Anchor& anchor = fresh[&event->context_];
    if (anchor.event == nullptr) anchor = drop_anchor(event->context_);
    double time = 0;
    if (time_from(anchor, event->real(), time) == CUDA_SUCCESS) event->saved_time_ = time;
  }
}

void Event::resume_times() {
  auto& anchors = immortal<Anchors>();
  anchors.clear();
  for (const auto& event : registry<Event>().all()) {
    Context& context = event->context_;
    if (event->saved_time_ != 0 && !anchors.contains(&context))
      anchors.emplace(&context, drop_anchor(context));
  }
}

}  // namespace unstick::state
