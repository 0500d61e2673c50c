#include "state/program.hpp"

#include "driver/reservation.hpp"
#include "state/allocations.hpp"
#include "state/captures.hpp"
#include "state/device_memory.hpp"
#include "state/event.hpp"
#include "state/executable.hpp"
#include "state/host_memory.hpp"
#include "state/host_work.hpp"
#include "state/kernel_effects.hpp"
#include "state/kernel_writes.hpp"
#include "state/mappings.hpp"
#include "state/pool.hpp"
#include "state/sharing.hpp"
#include "state/shown_arrays.hpp"
#include "state/stopper.hpp"
#include "state/storage.hpp"
#include "state/stream.hpp"
#include "state/textures.hpp"
#include "state/uncarried.hpp"
#include "state/variables.hpp"
#include "state/vault.hpp"

namespace unstick::state {

void end_context(Context& context, bool abandon) {
  uncarried::forget(context, abandon);
  context.note_ended();
  storage::forget(context);
  captures::forget(context);
  Executable::forget(context, abandon);
  graph_memory::forget_work(&context);
  Pool::forget_work(&context);
  Pool::after_good_wait();
  sharing::forget(context);
  textures::forget(context);
  variables::forget(context);
  Code::forget(context);
  for (const auto& stream : registry<Stream>().all()) {
    if (&stream->context() == &context) stream->close();
  }
  registry<Stream>().remove_if([&](const Stream& each) { return &each.context() == &context; });
  registry<Event>().remove_if([&](const Event& each) { return &each.context() == &context; });
  allocations::forget(context);
  Mipmap::forget(context);
  device_memory::forget(context);
  host_memory::forget(context);
  vault::trim();
}

void unload(Code& code) {
  kernel_effects::note_unloading(code);
  uncarried::release(uncarried::Kind::linked_code, address_of(&code));
  uncarried::release(uncarried::Kind::managed_memory, address_of(&code));
  variables::forget(code);
  kernel_writes::forget(code);
  for (Kernel* each : code.kernels()) each->variants.unload();
  code.remove();
}

Obstacles obstacles(bool writes_are_saved) {
  Obstacles found = uncarried::obstacles();
  for (Obstacle& each : kernel_effects::obstacles(writes_are_saved)) found.push_back(std::move(each));
  for (Obstacle& each : Executable::read_all()) found.push_back(std::move(each));
  if (driver::library::is_also_used_directly()) {
    found.emplace_back().what = "whatever the program made by loading the driver by its path";
  }
  return found;
}

void secure() { Physical::secure_all(); }

Remains evict(CUresult error) {
  Remains remains{.instance = &driver::current(),
                  .stoppers = stopper::evict(),
                  .mappings = mappings::evict(),
                  .memory = Physical::evict_all(),
                  .reservations = driver::reservation::all(),
                  .kept_addresses = variables::held_addresses()};
  host_work::abandon(error);
  for (Context* context : Context::all_active()) {
    if (context->is_built()) remains.contexts.emplace_back(context, context->real());
  }
  Pool::forget_work(nullptr);
  captures::spoil_all();
  GraphPart::forget_instance();
  graph_memory::forget_work(nullptr);
  remains.shown_arrays = shown_arrays::evict();
  remains.images.push_back(LaunchHold::evict());
  kernel_effects::clear();
  uncarried::give_up_resettable();
  return remains;
}

bool release_idle_memory() {
  const bool from_graphs = graph_memory::collect();
  const bool from_pools = Pool::release_all(true);
  const bool from_vault = vault::trim();
  return device_memory::trim() || from_pools || from_vault || from_graphs;
}

void restore() {
  const std::vector<Context*> contexts = Context::all_active();
  for (Context* context : contexts) context->real();
  storage::restore();
  for (Context* context : contexts) {
    const driver::ScopedContext scope(context->real());
    for (Context* peer : context->peers()) DRIVER(cuCtxEnablePeerAccess).or_throw(peer->real(), 0);
  }
  host_memory::restore();
  variables::restore();
  textures::restore();
  Event::resume_times();
}

}  // namespace unstick::state
