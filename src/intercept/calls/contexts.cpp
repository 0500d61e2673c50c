#include "intercept/calls/contexts.hpp"

#include "driver/call_gate.hpp"
#include "driver/python_calls.hpp"
#include "intercept/calls/questions.hpp"
#include "intercept/guarded.hpp"
#include "intercept/start_up.hpp"
#include "intercept/work.hpp"
#include "objects/core/draining.hpp"
#include "objects/core/event_times.hpp"
#include "objects/memory/device_memory.hpp"
#include "objects/program.hpp"
#include "recovery/runtime.hpp"
#include "slicing/pacer.hpp"
#include "support/mutex.hpp"

namespace unstick::intercept {
namespace {

using objects::Context;
using objects::Thread;

/// Keeps a primary context's count and the driver's in step. Destructors run under this lock, and may call
/// again.
RecursiveMutex<LockKind::context_lifetimes>& lifetimes() {
  struct Lifetimes : RecursiveMutex<LockKind::context_lifetimes> {};
  return immortal<Lifetimes>();
}

void add_context(Context& context) {
  slicing::Pacer::record_context(context);
  recovery::runtime().add_context();
}

/// `doomed` gives the context if the call will end it.
CUresult end_context(Site& site, FunctionRef<Context*()> doomed, FunctionRef<CUresult()> in_driver) {
  site.ends_context = true;
  // A fault that nobody has met yet is dealt with first: afterwards there would be no context to show it.
  guarded(site, Needs::state, [&] {
    Context* context = doomed();
    if (context == nullptr || !context->is_active()) return CUDA_SUCCESS;
    const std::shared_lock no_new_captures(objects::captures::gate());
    if (!objects::captures::any_open()) return objects::finish_work(*context);
    // A wait would invalidate the capture, so an attempt can never learn whether its work here ran.
    if (lost_work::AttemptScope* scope = lost_work::AttemptScope::current()) {
      for (const auto& each : scope->unfinished()) {
        if (&each->progress == &context->progress)
          scope->record_call_error({site.symbol.name(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, nullptr});
      }
    }
    return driver::probe();
  });

  bool is_way_out = false;
  const CUresult result = guarded(site, Needs::nothing, [&] {
    const std::lock_guard lock(lifetimes());
    Context* context = doomed();
    if (context != nullptr) {
      slicing::Pacer::forget(*context);
      objects::event_times::forget(*context);
    }
    const CUresult ended = caught(in_driver);
    is_way_out = context != nullptr && recovery::runtime().is_stuck();
    if (context == nullptr || (ended != CUDA_SUCCESS && !driver::is_sticky(ended) && !is_way_out))
      return ended;
    const std::set<Context*> peers = context->peers();
    lost_work::tracker().forget(context->progress.marks, lost_work::Queuer::self().marks);
    for (const auto& each : context->progress.timelines()) each->met_fault.clear();
    context->progress.all_finished.raise(lost_work::tick());
    objects::end_context(*context, is_way_out);
    for (Context* peer : peers)
      caught([&] { return objects::device_memory::update_access(*peer), CUDA_SUCCESS; });
    context->retire();
    return CUDA_SUCCESS;
  });
  if (is_way_out && !driver::is_in_call())
    caught([] { return recovery::runtime().ask_for_restart(), CUDA_SUCCESS; });
  return result;
}

}  // namespace

CUresult initialise(Target<unsigned> target, unsigned flags) {
  const CUresult result = target.raw(flags);
  if (result == CUDA_SUCCESS) after_first_init();
  return result;
}

CUresult retain_primary(Target<CUcontext*, CUdevice> target, CUcontext* context, CUdevice device) {
  driver::python_calls::look_up();
  const std::lock_guard lock(lifetimes());
  target.site.request.device = device;
  const CUresult result = target.raw(context, device);
  if (result != CUDA_SUCCESS) return result;
  Context& primary = Context::primary(device, *context);
  const bool is_new = !primary.is_active();
  primary.mark_retained();
  *context = primary.app_handle().value;
  if (is_new) add_context(primary);
  return result;
}

CUresult set_primary_flags(Target<CUdevice, unsigned> target, CUdevice device, unsigned flags) {
  const CUresult result = target.raw(device, flags);
  if (result != CUDA_SUCCESS) return result;
  Context::record_primary_flags(device, flags);
  // This call overrides what cuCtxSetFlags may have set.
  if (Context* context = Context::find_primary(device); context != nullptr && context->is_active()) {
    context->settings.remember({&target.site.symbol}, [device, flags](const driver::Instance& next) {
      DRIVER(cuDevicePrimaryCtxSetFlags_v2).in(next).or_throw(device, flags);
    });
  }
  return result;
}

CUresult release_primary(Target<CUdevice> target, CUdevice device) {
  Context* context = Context::find_primary(device);
  const auto in_driver = [&] { return target.raw(device); };
  return end_context(
      target.site, [&] { return context != nullptr && context->is_last_reference() ? context : nullptr; },
      [&] { return context != nullptr ? context->release(in_driver) : in_driver(); });
}

CUresult reset_primary(Target<CUdevice> target, CUdevice device) {
  return end_context(
      target.site, [&] { return Context::find_primary(device); }, [&] { return target.raw(device); });
}

CUresult destroy_context(Target<CUcontext> target, CUcontext context) {
  Context* known = registry<Context>().find({context});
  const bool is_own =
      known != nullptr && known->is_active() && known != Context::find_primary(known->device());
  return end_context(
      target.site, [&] { return is_own ? known : nullptr; },
      [&] {
        const CUresult result = is_own && !known->is_built() ? CUDA_SUCCESS : target(context);
        const bool is_gone = result == CUDA_SUCCESS || (is_own && driver::is_sticky(result));
        if (is_gone && Thread::self().context() == known) Thread::self().pop();
        return result;
      });
}

CUresult set_current(Target<CUcontext> target, CUcontext context) {
  const CUresult result = target(context);
  if (result != CUDA_SUCCESS) return result;
  Thread& thread = Thread::self();
  Context* next = context != nullptr ? &Context::of({context}) : nullptr;
  // Frameworks mostly set the context that is current already, and its count of stacks is shared by threads.
  if (next != nullptr && next == thread.context()) return result;
  questions::forget_answers();
  thread.pop();
  if (next != nullptr) thread.push(*next);
  return result;
}

CUresult push_current(Target<CUcontext> target, CUcontext context) {
  const CUresult result = target(context);
  if (result == CUDA_SUCCESS) Thread::self().push(Context::of({context}));
  return result;
}

CUresult pop_current(Target<CUcontext*> target, CUcontext* popped) {
  const CUresult result = target(popped);
  if (result == CUDA_SUCCESS) Thread::self().pop();
  return result;
}

CUresult get_context_id(Target<CUcontext, unsigned long long*> target, CUcontext context,
                        unsigned long long* id) {
  const CUresult result = target(context, id);
  Context* known = context != nullptr ? registry<Context>().find({context}) : Thread::self().context();
  if (result == CUDA_SUCCESS && known != nullptr && known->is_active()) *id = known->id.from(*id);
  return result;
}

CUresult set_peer_access(CUresult result, CUcontext peer, bool enabled) {
  Context* context = Thread::self().active_context();
  Context* owner = registry<Context>().find({peer});
  if (result != CUDA_SUCCESS || context == nullptr || owner == nullptr || !owner->is_active()) return result;
  context->set_peer(*owner, enabled);
  const CUresult updated =
      caught([&] { return objects::device_memory::update_access(*owner), CUDA_SUCCESS; });
  if (updated == CUDA_SUCCESS) return updated;
  // The call may be made again, and must not find its work half done.
  context->set_peer(*owner, !enabled);
  if (enabled) {
    DRIVER(cuCtxDisablePeerAccess)(owner->driver_handle());
  } else {
    DRIVER(cuCtxEnablePeerAccess)(owner->driver_handle(), 0);
  }
  return updated;
}

void mark_created(const Site& site, CUcontext& context, unsigned flags, CUdevice device, bool is_special) {
  Context& made = Context::created(context, device, flags);
  Thread::self().push(made);
  context = made.app_handle().value;
  add_context(made);
  if (is_special) objects::uncarried::taint(Kind::special_context, site.symbol.name());
}

}  // namespace unstick::intercept
