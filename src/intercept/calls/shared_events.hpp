#pragma once

#include "intercept/policy.hpp"
#include "objects/memory/shared_event.hpp"

/// What records and waits do besides, for an event that other processes may open. The driver's own event
/// serves while the latest record is this process's. See `objects::SharedEvent`.
namespace unstick::intercept {

CUresult share_event(Target<CUipcEventHandle*, CUevent> target, CUipcEventHandle* handle, CUevent event);
CUresult open_shared_event(Target<CUevent*, CUipcEventHandle> target, CUevent* event,
                           CUipcEventHandle handle);

/// The event has just been recorded on `stream`, which is null if the record is on no one stream.
void record_for_other_processes(objects::Event& event, objects::Stream* stream);

/// The event's latest record, if another process made it.
std::optional<objects::SharedRecord> record_of_other_process(const objects::Event& event);

/// Blocks until the record has finished or is lost, unless this `is_query`.
CUresult wait_for_other_process(const objects::SharedRecord& record, bool is_query = false);

/// Puts the stream's later work behind the event, if another process has recorded it; false if none has.
/// Throws `driver::Failure`.
bool await_other_process(objects::Stream& stream, const objects::Event& event);

/// `cuEventQuery` and `cuEventSynchronize`.
CUresult wait_for_any_event(Target<CUevent> target, CUevent event);

}  // namespace unstick::intercept
