#include "shim/contexts.hpp"

#include "launch/pacer.hpp"
#include "recovery/door.hpp"
#include "recovery/keeper.hpp"
#include "recovery/recovery.hpp"
#include "recovery/watcher.hpp"
#include "shim/work.hpp"
#include "state/device_memory.hpp"
#include "state/event_times.hpp"
#include "state/program.hpp"

namespace unstick::shim {
namespace {

using state::Context;
using state::Thread;

/// Keeps a primary context's count and the driver's in step. Destructors run under it, and may call again.
std::recursive_mutex& lifetimes() {
  struct Lifetimes : std::recursive_mutex {};
  return immortal<Lifetimes>();
}

void note_new_context(Context& context) {
  launch::Pacer::note_context(context);
  recovery::keeper::note_change();
  recovery::watcher::note_context();
}

/// `doomed` gives the context if the call will end it.
CUresult end_context(Site& site, FunctionRef<Context*()> doomed, FunctionRef<CUresult()> in_driver) {
  site.ends_context = true;
  // A fault that nobody has met yet is dealt with first: afterwards there would be no context to show it.
  guarded(site, Needs::state, [&] {
    Context* context = doomed();
    if (context == nullptr || !context->is_active()) return CUDA_SUCCESS;
    const std::shared_lock no_new_captures(state::captures::gate());
    if (!state::captures::any_open()) return finish_work(*context);
    // A wait would spoil the capture, so an attempt can never learn whether its work here ran.
    if (launch::Custody* custody = launch::Custody::current()) {
      for (const auto& each : custody->unfinished()) {
        if (&each->schedule == &context->schedule)
          custody->note_complaint({site.symbol.name(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, nullptr});
      }
    }
    return driver::probe();
  });

  bool is_way_out = false;
  const CUresult result = guarded(site, Needs::nothing, [&] {
    const std::lock_guard lock(lifetimes());
    Context* context = doomed();
    if (context != nullptr) {
      launch::Pacer::forget(*context);
      state::event_times::forget(*context);
    }
    const CUresult ended = caught(in_driver);
    is_way_out = context != nullptr && recovery::is_stuck();
    if (context == nullptr || (ended != CUDA_SUCCESS && !driver::is_sticky(ended) && !is_way_out))
      return ended;
    const std::set<Context*> peers = context->peers();
    launch::tracker().forget(context->schedule.marks, launch::Queuer::self().marks);
    for (const auto& each : context->schedule.timelines()) each->met_fault.clear();
    context->schedule.all_finished.raise(launch::tick());
    state::end_context(*context, is_way_out);
    for (Context* peer : peers)
      caught([&] { return state::device_memory::update_access(*peer), CUDA_SUCCESS; });
    context->retire();
    return CUDA_SUCCESS;
  });
  if (is_way_out && !recovery::is_inside()) caught([] { return recovery::ask_for_restart(), CUDA_SUCCESS; });
  return result;
}

}  // namespace

CUresult initialise(Target<unsigned> target, unsigned flags) {
  const CUresult result = target.raw(flags);
  if (result == CUDA_SUCCESS) note_initialised();
  return result;
}

CUresult retain_primary(Target<CUcontext*, CUdevice> target, CUcontext* context, CUdevice device) {
  const std::lock_guard lock(lifetimes());
  target.site.request.device = device;
  const CUresult result = target.raw(context, device);
  if (result != CUDA_SUCCESS) return result;
  Context& primary = Context::primary(device, *context);
  const bool is_new = !primary.is_active();
  primary.note_retained();
  *context = primary.held().value;
  if (is_new) note_new_context(primary);
  return result;
}

CUresult set_primary_flags(Target<CUdevice, unsigned> target, CUdevice device, unsigned flags) {
  const CUresult result = target.raw(device, flags);
  if (result != CUDA_SUCCESS) return result;
  Context::note_primary_flags(device, flags);
  // It overrides what cuCtxSetFlags may have set.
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
  Thread::self().pop();
  if (context != nullptr) Thread::self().push(Context::of({context}));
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
  const CUresult updated = caught([&] { return state::device_memory::update_access(*owner), CUDA_SUCCESS; });
  if (updated == CUDA_SUCCESS) return updated;
  // The call may be made again, and must not find its work half done.
  context->set_peer(*owner, !enabled);
  if (enabled) {
    DRIVER(cuCtxDisablePeerAccess)(owner->real());
  } else {
    DRIVER(cuCtxEnablePeerAccess)(owner->real(), 0);
  }
  return updated;
}

void note_created(const Site& site, CUcontext& context, unsigned flags, CUdevice device, bool is_special) {
  Context& made = Context::created(context, device, flags);
  Thread::self().push(made);
  context = made.held().value;
  note_new_context(made);
  if (is_special) state::uncarried::taint(Kind::special_context, site.symbol.name());
}

}  // namespace unstick::shim
