#include "objects/core/stream.hpp"

#include "objects/core/captures.hpp"

namespace unstick::objects {
namespace {

std::shared_ptr<Timeline> timeline_for(CUstream stream, ContextProgress& progress, unsigned flags) {
  if (stream == CU_STREAM_LEGACY) return progress.legacy;
  return progress.open((flags & CU_STREAM_NON_BLOCKING) != 0 ? Timeline::Order::independent
                                                             : Timeline::Order::blocking);
}

}  // namespace

Stream::Stream(CUstream driver_side, Context& context, Object<CUcontext>& home, ContextProgress& progress,
               unsigned flags, int priority)
    : Object(driver_side),
      context_(context),
      home_(home),
      flags_(flags),
      priority_(priority),
      timeline_(timeline_for(driver_side, progress, flags)) {}

void Stream::close() {
  captures::forget(*this);
  timeline_->progress.close(timeline_);
}

CUstream Stream::rebuild() {
  const driver::ScopedContext scope(home_.driver_handle());
  CUstream made = app_handle().value;
  if (!is_default(app_handle())) DRIVER(cuStreamCreateWithPriority).or_throw(&made, flags_, priority_);
  settings.replay(made);
  captures::rejoin(*this, made);
  return made;
}

}  // namespace unstick::objects
