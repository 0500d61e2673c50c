#include "api/errors.hpp"

#include <fmt/core.h>

#include "api/event_view.hpp"
#include "driver/call.hpp"
#include "report/words.hpp"
#include "support/per_thread.hpp"

namespace unstick::api {
namespace {

struct LastError {
  std::string message;
  EventView event;
};

}  // namespace

Failure invalid(std::string message) { return {UNSTICK_INVALID_ARGUMENT, std::move(message)}; }

Failure failure_of(CUresult error, const std::string& what, report::journal::Entry event) {
  Failure failure{UNSTICK_FAILED, fmt::format("{}: {}", what, driver::error_name(error)), std::move(event)};
  if (error == CUDA_ERROR_OUT_OF_MEMORY) {
    failure.status = UNSTICK_OUT_OF_MEMORY;
    const report::journal::Entry latest = report::journal::latest();
    if (!failure.event && latest && latest->kind == report::Event::Kind::out_of_memory)
      failure.event = latest;
  }
  if (!driver::is_sticky(error)) return failure;
  failure.status = error == CUDA_ERROR_LAUNCH_TIMEOUT ? UNSTICK_TIMEOUT : UNSTICK_FAULT;
  if (!failure.event) failure.event = report::journal::latest_fault_or_deadline();
  if (!failure.event) return failure;
  if (failure.event->kernel) failure.message += " in " + report::printable(*failure.event->kernel);
  if (!failure.event->recovered)
    failure.message += "; not recovered: " + report::printable(failure.event->reason);
  return failure;
}

void check(CUresult result, const char* what) {
  if (result != CUDA_SUCCESS) throw failure_of(result, what);
}

unstick_status fail_with(Failure failure) {
  LastError& last = PerThread<LastError>::get();
  last.message = std::move(failure.message);
  last.event.show(std::move(failure.event));
  return failure.status;
}

unstick_status at_boundary(FunctionRef<void()> body) {
  try {
    body();
    return UNSTICK_OK;
  } catch (Failure& failure) {
    return fail_with(std::move(failure));
  } catch (const std::bad_alloc&) {
    return fail_with({UNSTICK_OUT_OF_MEMORY, "no host memory"});
  } catch (const std::exception& failure) {
    return fail_with({UNSTICK_FAILED, failure.what()});
  }
}

UNSTICK_EXPORT const char* unstick_error_message() { return PerThread<LastError>::get().message.c_str(); }

UNSTICK_EXPORT const unstick_event* unstick_error_event() { return PerThread<LastError>::get().event.get(); }

}  // namespace unstick::api
