#include "intercept/call_errors.hpp"

#include "diagnose/callers.hpp"
#include "diagnose/symbols.hpp"
#include "driver/call_gate.hpp"
#include "lost_work/attempt_scope.hpp"
#include "objects/core/thread.hpp"
#include "objects/memory/inventory.hpp"
#include "options/settings.hpp"
#include "report/repeats.hpp"
#include "report/words.hpp"

namespace unstick::intercept {
namespace {

using report::Shortage;

CUdevice device_in_use() {
  const objects::Context* context = objects::Thread::self().active_context();
  return context != nullptr ? context->device() : 0;
}

report::Event event_for(report::Event::Kind kind, CUresult result, CUdevice device) {
  report::Event event;
  event.kind = kind;
  event.device = device;
  event.error = driver::error_name(result);
  return event;
}

/// These errors say nothing about the launch itself. A capture's errors come again from the call that ends
/// it.
bool is_beside_the_point(CUresult result) {
  return result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_NOT_INITIALIZED ||
         (result >= CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED &&
          result <= CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
}

/// Reading symbols takes a while, so the names of the files are tried first.
bool is_called_by_library() {
  const objects::CallStack* callers = diagnose::current_callers(nullptr);
  return callers != nullptr &&
         (diagnose::is_in_library(*callers, false) || diagnose::is_in_library(*callers, true));
}

report::Event out_of_memory(const Site& site) {
  const driver::CallScope scope;
  const Request& request = site.request;
  report::Event event = event_for(report::Event::Kind::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY,
                                  request.device >= 0 ? request.device : device_in_use());
  Shortage& shortage = event.shortage;
  shortage.call = site.symbol.name();
  shortage.call = shortage.call.substr(0, shortage.call.find('_'));
  shortage.is_pinned = request.is_pinned;
  if (request.bytes != 0) shortage.requested = request.bytes;
  if (!request.is_pinned) shortage.limit = options::settings().memory_limit;
  objects::take_inventory(event.device, shortage);
  event.advice = "freeing some of those, or working in smaller pieces; the GPU is still usable";
  return event;
}

}  // namespace

void mark_refused(Site& site, CUresult result, const diagnose::Attempted& launch, objects::Function* function,
                  objects::Context* context) {
  if (context == nullptr || is_beside_the_point(result)) return;
  site.refusal = std::make_shared<report::Event>(
      event_for(report::Event::Kind::launch_refused, result, context->device()));
  if (function != nullptr) site.refusal->kernel = report::demangled(function->kernel().name());
  site.refusal->demand = launch;
  site.refusal->refusal = diagnose::explain_refusal(result, launch, function, *context);
}

void record_no_code(Site& site, CUresult result, const objects::Image* image, const char* kernel) {
  // NCCL asks about all its kernels when it starts, and does without those that this GPU has no code for.
  if (is_called_by_library()) return;
  site.refusal = std::make_shared<report::Event>(
      event_for(report::Event::Kind::launch_refused, result, device_in_use()));
  if (kernel != nullptr) site.refusal->kernel = report::demangled(kernel);
  site.refusal->refusal = diagnose::explain_no_code(result, image, device_in_use());
}

void report_call_error(Site& site, CUresult result) {
  // A private function's 2 need not be an error code.
  const bool is_public = std::string_view(site.symbol.name()).starts_with("cu");
  report::journal::Entry event;
  if (site.refusal || (result == CUDA_ERROR_OUT_OF_MEMORY && is_public))
    event = report::publish_or_count(site.refusal ? *site.refusal : out_of_memory(site));
  // A sticky error may come before a call is known to be work.
  const bool may_be_work = site.is_work || (is_public && driver::is_sticky(result));
  if (lost_work::AttemptScope* scope = lost_work::AttemptScope::current();
      scope != nullptr && (event || may_be_work))
    scope->record_call_error({site.symbol.name(), result, std::move(event)});
}

}  // namespace unstick::intercept
