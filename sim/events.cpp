#include "operations.hpp"

namespace sim {
namespace {

/// Records and waits have the same layout.
Operation event_operation(CUgraphNodeType type, CUevent event) {
  Operation operation(type);
  operation.parameters.eventRecord = {event};
  return operation;
}

void wait_on(CUevent handle, Stream& stream, unsigned flags = 0) {
  const auto& event = get<Event>(handle);
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    require(captured(stream, event_operation(CU_GRAPH_NODE_TYPE_WAIT_EVENT, handle)),
            CUDA_ERROR_ILLEGAL_STATE);
  } else if (const auto capture = event.capture.lock()) {
    require(event.context == stream.context, CUDA_ERROR_NOT_SUPPORTED);
    join(stream, capture, event.frontier);
  } else if (stream.capture) {
    require(event.recorded == 0, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  } else {
    queue_wait(handle, stream);
  }
}

Position awaited(CUevent handle) {
  const auto& event = get<Event>(handle);
  require(event.capture.expired(), CUDA_ERROR_CAPTURED_EVENT);
  return event.recorded;
}

Position timed(CUevent handle) {
  const auto& event = get<Event>(handle);
  require(event.recorded != 0 && (event.flags & CU_EVENT_DISABLE_TIMING) == 0, CUDA_ERROR_INVALID_HANDLE);
  return event.recorded;
}

}  // namespace

void record(CUevent handle, Stream& stream, unsigned flags) {
  auto& event = get<Event>(handle);
  require(event.context == stream.context, CUDA_ERROR_INVALID_HANDLE);
  if (!stream.capture) {
    queue_record(handle, stream);
  } else if (flags == CU_EVENT_RECORD_EXTERNAL) {
    captured(stream, event_operation(CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle));
  } else {
    event.capture = stream.capture;
    event.frontier = stream.frontier;
  }
}

void queue_record(CUevent handle, Stream& stream, Positions after) {
  auto& event = get<Event>(handle);
  event.recorded = enqueue(stream, {.after = std::move(after)});
  event.time = clock_at_end();
  event.capture.reset();
}

void queue_wait(CUevent event, Stream& stream) { enqueue(stream, {.after = {get<Event>(event).recorded}}); }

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
    record(event, stream_of(stream), flags);
  });
}

SIM_API cuCtxRecordEvent(CUcontext context, CUevent event) {
  return enter(__func__, [&] {
    Stream unnamed;
    unnamed.context = &context_of(context);
    unnamed.flags = CU_STREAM_NON_BLOCKING;
    require(get<Event>(event).context == unnamed.context, CUDA_ERROR_INVALID_HANDLE);
    queue_record(event, unnamed, unfinished_work(*unnamed.context));
  });
}

SIM_API cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags <= CU_EVENT_WAIT_EXTERNAL);
    wait_on(event, stream_of(stream), flags);
  });
}

SIM_API cuCtxWaitEvent(CUcontext context, CUevent event) {
  return enter(__func__, [&] {
    Stream unnamed;
    unnamed.context = &context_of(context);
    queue_wait(event, unnamed);
    unnamed.context->last_wait = unnamed.last;
  });
}

SIM_API cuEventSynchronize(CUevent event) {
  return enter(__func__, [&] { wait_for({awaited(event)}); });
}

SIM_API cuEventQuery(CUevent event) {
  return enter(__func__, [&] { poll({awaited(event)}); });
}

SIM_API cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return enter(__func__, [&] {
    poll({timed(start), timed(end)});
    out(milliseconds) =
        std::chrono::duration<float, std::milli>(get<Event>(end).time - get<Event>(start).time).count();
  });
}

/// No other process can open the handle.
SIM_API cuIpcGetEventHandle(CUipcEventHandle* handle, CUevent event) {
  return enter(__func__, [&] {
    get<Event>(event);
    out(handle) = {};
  });
}

}  // namespace sim
