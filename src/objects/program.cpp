#include "objects/program.hpp"

#include "objects/code/constants.hpp"
#include "objects/code/textures.hpp"
#include "objects/core/captures.hpp"
#include "objects/core/storage.hpp"
#include "objects/core/thread.hpp"
#include "objects/core/uncarried.hpp"
#include "objects/graphs/executable.hpp"
#include "objects/memory/allocations.hpp"
#include "objects/memory/device_memory.hpp"
#include "objects/memory/host_memory.hpp"
#include "objects/memory/pool.hpp"
#include "objects/memory/sharing.hpp"
#include "objects/memory/snapshot_memory.hpp"

namespace unstick::objects {

void end_context(Context& context, bool abandon) {
  uncarried::forget(context, abandon);
  context.mark_ended();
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
  for (const auto& code : Code::all()) {
    code->forget(context);
    KernelTable::of(*code).forget(context);
  }
  for (const auto& stream : registry<Stream>().all()) {
    if (&stream->context() == &context) stream->close();
  }
  registry<Stream>().remove_if([&](const Stream& each) { return &each.context() == &context; });
  registry<Event>().remove_if([&](const Event& each) { return &each.context() == &context; });
  allocations::forget(context);
  Mipmap::forget(context);
  device_memory::forget(context);
  host_memory::forget(context);
  snapshot_memory::trim();
}

void unload(Code& code) {
  using uncarried::Kind;
  for (const Kind kind :
       {Kind::linked_code, Kind::managed_memory, Kind::unplaced_variables, Kind::loaded_address}) {
    while (uncarried::is_held(kind, address_of(&code))) uncarried::release(kind, address_of(&code));
  }
  constants::forget(code);
  for (Kernel* each : KernelTable::of(code).all()) {
    if (each->derived) each->derived->unload();
  }
  KernelTable::of(code).remove();
  code.remove();
  VariableMemory::collect();
}

bool release_idle_memory() {
  VariableMemory::collect();
  const bool from_graphs = graph_memory::collect();
  const bool from_pools = Pool::release_all(true);
  const bool from_snapshots = snapshot_memory::trim();
  return device_memory::trim() || from_pools || from_snapshots || from_graphs;
}

}  // namespace unstick::objects
