#include "intercept/calls/shared_events.hpp"

#include "driver/pytorch.hpp"
#include "intercept/work.hpp"
#include "objects/memory/host_memory.hpp"
#include "recovery/runtime.hpp"
#include "report/publish.hpp"
#include "support/poll.hpp"

namespace unstick::intercept {
namespace {

/// For an event that is the driver's alone.
void hold_until_destroyed(const Site& site, const objects::Event* event) {
  if (!objects::uncarried::is_held(Kind::ipc, address_of(event)))
    objects::uncarried::hold(Kind::ipc, address_of(event), site.symbol.name());
}

/// Another process is a bystander that has seen no error.
CUresult error_for_other_processes(objects::Event& event, objects::Stream& stream) {
  lost_work::Thread stranger;
  const lost_work::Error dropping = lost_work::tracker().dropping(stream.timeline()->marks);
  return static_cast<CUresult>(
      dropping != 0 ? dropping : lost_work::tracker().peek(event.progress.marks, stranger, objects::now()));
}

}  // namespace

CUresult share_event(Target<CUipcEventHandle*, CUevent> target, CUipcEventHandle* handle, CUevent event) {
  const objects::Event* known = registry<objects::Event>().find({event});
  if (known != nullptr && known->shared && handle != nullptr) {
    *handle = known->shared->handle();
    return CUDA_SUCCESS;
  }
  const CUresult result = target(handle, event);
  if (result == CUDA_SUCCESS) hold_until_destroyed(target.site, known);
  return result;
}

CUresult open_shared_event(Target<CUevent*, CUipcEventHandle> target, CUevent* event,
                           CUipcEventHandle handle) {
  constexpr unsigned flags = CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING;
  objects::Context* context = objects::Thread::self().active_context();
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  std::shared_ptr<objects::SharedEvent> shared = objects::SharedEvent::open(handle);
  const CUresult result = shared ? DRIVER(cuEventCreate)(event, flags) : target.raw(event, handle);
  if (result != CUDA_SUCCESS) return result;
  const auto made = std::make_shared<objects::Event>(*event, *context, flags);
  made->shared = std::move(shared);
  if (!made->shared) hold_until_destroyed(target.site, made.get());
  *event = registry<objects::Event>().add(made).app_handle().value;
  return result;
}

void record_for_other_processes(objects::Event& event, objects::Stream* stream) {
  const objects::SharedRecord record = event.shared->record();
  CUresult result = stream != nullptr ? error_for_other_processes(event, *stream) : CUDA_ERROR_NOT_SUPPORTED;
  if (result == CUDA_SUCCESS) {
    result = caught([&] {
      const objects::InContext in_its_context(stream->context());
      const CUdeviceptr word = record.address_in(stream->context());
      return DRIVER(cuStreamWriteValue32_v2)(stream->driver_handle(), word, record.value, 0);
    });
  }
  if (result != CUDA_SUCCESS) return record.mark_lost(result);
  recovery::runtime().shared_work.follow(record);
}

std::optional<objects::SharedRecord> record_of_other_process(const objects::Event& event) {
  const auto record = event.shared ? event.shared->latest() : std::nullopt;
  return record && !record->is_own() ? record : std::nullopt;
}

CUresult wait_for_other_process(const objects::SharedRecord& record, bool is_query) {
  CUresult status = CUDA_ERROR_NOT_READY;
  CUresult own = CUDA_SUCCESS;
  const auto has_answer = [&] {
    own = driver::probe();
    status = record.status();
    return is_query || status != CUDA_ERROR_NOT_READY || driver::is_sticky(own);
  };
  while (!poll(std::chrono::hours(1), has_answer)) {
  }
  if (driver::is_sticky(own)) return own;
  static std::atomic<uint64_t> explained = 0;
  const uint64_t which = uint64_t{record.value} << 16U | record.word;
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_NOT_READY && explained.exchange(which) != which)
    report::say("a wait fails with " + driver::error_name(status) + ", since another process lost its work");
  return status;
}

bool await_other_process(objects::Stream& stream, const objects::Event& event) {
  const std::optional<objects::SharedRecord> record = record_of_other_process(event);
  if (!record || record->status() == CUDA_SUCCESS) return record.has_value();
  // PyTorch makes this wait as it opens a tensor, which nothing could take back from the program later.
  if (driver::pytorch::is_used_from_python() || is_capturing(stream)) {
    const CUresult result = wait_for_other_process(*record);
    if (result != CUDA_SUCCESS) throw driver::Failure(result, "another process lost its work");
    return true;
  }
  const objects::InContext in_its_context(stream.context());
  const MayHoldUp may_hold_up(&stream);
  const CUdeviceptr word = record->address_in(stream.context());
  DRIVER(cuStreamWaitValue32_v2)
      .or_throw(stream.driver_handle(), word, record->value, CU_STREAM_WAIT_VALUE_GEQ);
  // The wait is lost with the stream's other work, and must not be forgotten by a switch.
  objects::Timeline& timeline = *stream.timeline();
  lost_work::record_work(timeline, lost_work::begin_work(timeline));
  recovery::runtime().shared_work.follow(*record);
  return true;
}

CUresult wait_for_any_event(Target<CUevent> target, CUevent event) {
  const objects::Event* known = registry<objects::Event>().find({event});
  const auto record = known != nullptr ? record_of_other_process(*known) : std::nullopt;
  if (!record) return wait_for_event(target, event);
  return wait_for_other_process(*record, target.site.symbol.name() == std::string_view("cuEventQuery"));
}

}  // namespace unstick::intercept
