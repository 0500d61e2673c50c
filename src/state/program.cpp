#include "state/program.hpp"

#include "state/allocations.hpp"
#include "state/device_memory.hpp"
#include "state/event.hpp"
#include "state/host_memory.hpp"
#include "state/kernel_effects.hpp"
#include "state/storage.hpp"
#include "state/stream.hpp"
#include "state/uncarried.hpp"
#include "state/variables.hpp"

namespace unstick::state {

void end_context(Context& context, bool abandon) {
  uncarried::forget(context, abandon);
  context.note_ended();
  storage::forget(context);
  variables::forget(context);
  Code::forget(context);
  for (const auto& stream : registry<Stream>().all()) {
    if (&stream->context() == &context) stream->close();
  }
  registry<Stream>().remove_if([&](const Stream& each) { return &each.context() == &context; });
  registry<Event>().remove_if([&](const Event& each) { return &each.context() == &context; });
  allocations::forget(context);
  device_memory::forget(context);
  host_memory::forget(context);
}

void unload(Code& code) {
  kernel_effects::note_unloading(code);
  uncarried::release(uncarried::Kind::linked_code, address_of(&code));
  uncarried::release(uncarried::Kind::managed_memory, address_of(&code));
  variables::forget(code);
  code.remove();
}

Obstacles obstacles() {
  Obstacles found = uncarried::obstacles();
  for (Obstacle& each : kernel_effects::obstacles()) found.push_back(std::move(each));
  if (driver::is_also_used_directly()) {
    found.emplace_back().what = "whatever the program made by loading the driver by its path";
  }
  return found;
}

void secure() { device_memory::secure(); }

void evict() {
  device_memory::evict();
  const storage::HeldBack held_back;
  for (Context* context : Context::all_active()) context->retire();
  variables::guard_old_addresses();
  kernel_effects::clear();
  uncarried::give_up_resettable();
}

void restore() {
  const std::vector<Context*> contexts = Context::all_active();
  for (Context* context : contexts) context->real();
  storage::restore();
  for (Context* context : contexts) {
    const driver::ScopedContext scope(context->real());
    for (Context* peer : context->peers()) DRIVER(cuCtxEnablePeerAccess).or_throw(peer->real(), 0);
  }
  device_memory::restore();
  host_memory::restore();
  variables::restore();
  Event::resume_times();
}

}  // namespace unstick::state
