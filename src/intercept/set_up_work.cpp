#include "intercept/set_up_work.hpp"

#include "diagnose/audience.hpp"
#include "lost_work/progress.hpp"
#include "objects/core/captures.hpp"
#include "support/poll.hpp"

namespace unstick::intercept::set_up_work {

CUresult confirm(Site& site, objects::Stream& stream, objects::Tick stamp) {
  // The work ahead may be waiting for this thread.
  constexpr std::chrono::seconds patience{1};
  site.is_set_up = diagnose::is_library_setting_up();
  is_under_way = site.is_set_up && diagnose::current_audience() == diagnose::Audience::library_set_up;
  if (!site.is_set_up) return CUDA_SUCCESS;

  objects::Timeline& timeline = *stream.timeline();
  const lost_work::StreamWait wait(timeline);
  CUresult result = CUDA_ERROR_NOT_READY;
  const auto has_answer = [&] {
    // A query could invalidate another thread's capture.
    const std::shared_lock no_new_captures(objects::captures::gate());
    if (objects::captures::any_open()) return true;
    result = DRIVER(cuStreamQuery)(stream.driver_handle());
    return result != CUDA_ERROR_NOT_READY;
  };
  if (!objects::is_unfinished(timeline, timeline.last_set_up.get())) poll(patience, has_answer);
  if (driver::is_sticky(result)) return result;
  if (result == CUDA_SUCCESS) {
    wait.succeeded();
  } else {
    timeline.last_set_up.raise(stamp);
  }
  return CUDA_SUCCESS;
}

}  // namespace unstick::intercept::set_up_work
