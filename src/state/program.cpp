#include "state/program.hpp"

#include "driver/reservation.hpp"
#include "state/allocations.hpp"
#include "state/captures.hpp"
#include "state/constants.hpp"
#include "state/device_memory.hpp"
#include "state/event_times.hpp"
#include "state/executable.hpp"
#include "state/host_memory.hpp"
#include "state/host_work.hpp"
#include "state/mappings.hpp"
#include "state/pool.hpp"
#include "state/sharing.hpp"
#include "state/shown_arrays.hpp"
#include "state/stopper.hpp"
#include "state/storage.hpp"
#include "state/stream.hpp"
#include "state/textures.hpp"
#include "state/uncarried.hpp"
#include "state/vault.hpp"

namespace unstick::state {
namespace {

Obstacles besides_graphs() {
  Obstacles found = uncarried::obstacles();
  for (Obstacle& each : constants::obstacles()) found.push_back(std::move(each));
  if (driver::library::is_also_used_directly()) {
    found.emplace_back().what = "whatever the program made by loading the driver by its path";
  }
  return found;
}

}  // namespace

void end_context(Context& context, bool abandon) {
  uncarried::forget(context, abandon);
  context.note_ended();
  storage::forget(context);
  captures::forget(context);
  Executable::forget(context, abandon);
  graph_memory::forget_work(&context);
  graph_memory::forget(context);
  Pool::forget_work(&context);
  Pool::after_good_wait();
  sharing::forget(context);
  textures::forget(context);
  constants::forget(context);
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
  using uncarried::Kind;
  for (const Kind kind :
       {Kind::linked_code, Kind::managed_memory, Kind::unplaced_variables, Kind::loaded_address}) {
    while (uncarried::is_held(kind, address_of(&code))) uncarried::release(kind, address_of(&code));
  }
  constants::forget(code);
  for (Kernel* each : code.kernels()) each->variants.unload();
  code.remove();
  VariableMemory::collect();
}

Obstacles known_obstacles() {
  Obstacles found = besides_graphs();
  for (Obstacle& each : GraphObstacles::all()) found.push_back(std::move(each));
  return found;
}

Obstacles obstacles() {
  Obstacles found = besides_graphs();
  for (Obstacle& each : Executable::read_all()) found.push_back(std::move(each));
  const auto waiting = host_work::waiting();
  if (std::any_of(waiting.begin(), waiting.end(),
                  [](const auto& each) { return each.second.kind == driver::xla::Callback::unknown; }))
    found.push_back({"the pending callbacks of a version of XLA that unstick doesn't know"});
  return found;
}

std::vector<StaleAddress> stale_addresses() {
  std::vector<StaleAddress> stale;
  for (const Placement* each : Code::all_placements()) each->list_stale(stale);
  constants::list_stale(stale);
  return stale;
}

Obstacles stored_addresses(std::vector<StaleAddress> stale, const Reader& reader) {
  const std::vector<const Placement*> placements = Code::all_placements();
  return find_stored(std::move(stale), reader, [&](uint64_t place, uint64_t value) {
    return std::any_of(placements.begin(), placements.end(),
                       [&](const Placement* each) { return each->mends(place, value); });
  });
}

void secure() { Physical::secure_all(); }

Remains evict(CUresult error) {
  Remains remains{.instance = &driver::current(),
                  .stoppers = stopper::evict(),
                  .mappings = mappings::evict(),
                  .memory = Physical::evict_all(),
                  .reservations = driver::reservation::all(),
                  .kept_addresses = constants::held_addresses()};
  host_work::abandon(error);
  for (Context* context : Context::all_active()) {
    if (context->is_built()) remains.contexts.emplace_back(context, context->real());
  }
  Pool::forget_work(nullptr);
  event_times::evict();
  captures::spoil_all();
  GraphPart::forget_instance();
  graph_memory::forget_work(nullptr);
  remains.shown_arrays = shown_arrays::evict();
  remains.images.push_back(LaunchHold::evict());
  for (const auto& code : Code::all()) {
    for (Kernel* kernel : code->kernels()) kernel->in_graphs_since = Kernel::in_no_graph;
  }
  uncarried::give_up_resettable();
  return remains;
}

bool release_idle_memory() {
  VariableMemory::collect();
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
  Code::restore_all();
  constants::restore();
  textures::restore();
}

}  // namespace unstick::state
