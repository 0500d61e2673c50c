#include "queue.hpp"

namespace unstick::sim {
namespace {

/// The simulated clock: each item of work takes this long.
constexpr float milliseconds_each = 0.25F;

struct Event : Resource {
  using Handle = CUevent;
  const Context* context = nullptr;
  unsigned flags = 0;
  Position recorded = 0;
};

void record(CUevent handle, Stream& stream) {
  auto& event = get<Event>(handle);
  require(event.context == stream.context, CUDA_ERROR_INVALID_HANDLE);
  event.recorded = enqueue(stream, {});
}

/// Whatever is queued later runs later anyway; this only makes waits on the stream reach that far.
void wait_on(CUevent handle, Stream& stream) {
  get<Event>(handle);
  enqueue(stream, {});
}

Position timed(CUevent handle) {
  const auto& event = get<Event>(handle);
  require(event.recorded != 0 && (event.flags & CU_EVENT_DISABLE_TIMING) == 0, CUDA_ERROR_INVALID_HANDLE);
  return event.recorded;
}

}  // namespace

SIM_API cuEventCreate(CUevent* handle, unsigned flags) {
  return enter(__func__, [&] {
    require(handle != nullptr && flags < 2 * CU_EVENT_INTERPROCESS);
    auto& event = create<Event>({&current_context()});
    event.context = &current_context();
    event.flags = flags;
    *handle = handle_of(event);
  });
}

SIM_API cuEventDestroy_v2(CUevent event) {
  return enter(__func__, [&] { destroy(get<Event>(event)); });
}

SIM_API cuEventRecord(CUevent event, CUstream stream) {
  return enter(__func__, [&] { record(event, stream_of(stream)); });
}

SIM_API cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return enter(__func__, [&] {
    require(flags <= CU_EVENT_RECORD_EXTERNAL);
    record(event, stream_of(stream));
  });
}

SIM_API cuCtxRecordEvent(CUcontext context, CUevent event) {
  return enter(__func__, [&] {
    Stream unnamed;
    unnamed.context = &context_of(context);
    unnamed.flags = CU_STREAM_NON_BLOCKING;
    record(event, unnamed);
  });
}

SIM_API cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags <= CU_EVENT_WAIT_EXTERNAL);
    wait_on(event, stream_of(stream));
  });
}

SIM_API cuCtxWaitEvent(CUcontext context, CUevent event) {
  return enter(__func__, [&] {
    Stream unnamed;
    unnamed.context = &context_of(context);
    wait_on(event, unnamed);
  });
}

SIM_API cuEventSynchronize(CUevent event) {
  return enter(__func__, [&] { wait_for(get<Event>(event).recorded); });
}

SIM_API cuEventQuery(CUevent event) {
  return enter(__func__, [&] { poll(get<Event>(event).recorded); });
}

SIM_API cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return enter(__func__, [&] {
    poll(std::max(timed(start), timed(end)));
    out(milliseconds) =
        milliseconds_each * static_cast<float>(static_cast<int64_t>(timed(end) - timed(start)));
  });
}

}  // namespace unstick::sim
