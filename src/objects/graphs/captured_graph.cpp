#include "objects/graphs/captured_graph.hpp"

namespace unstick::objects::captures {

void begin(Stream& origin, AppHandle<CUgraph> into) {
  Ended outcome{false, registry<Graph>().share(into), {&origin.context()}};
  if (!outcome.graph) outcome.inner = into;
  add(origin, origin.context(), std::move(outcome));
}

void join(Stream& stream) { add_member(&stream, stream, stream.context()); }
void mark_recorded(Event& event, Stream& stream) { add_member(&event, stream, stream.context()); }

CUgraph app_graph(Stream& stream, CUgraph driver_side) {
  CUgraph app_side = driver_side;
  change_outcome(stream, [&](Ended& outcome) {
    if (outcome.inner.value == nullptr && !outcome.graph) {
      registry<Graph>().add(outcome.graph = std::make_shared<Graph>(driver_side, true));
      outcome.unlist_graph = [](Graph& graph) { registry<Graph>().remove(graph); };
    }
    app_side = outcome.graph ? outcome.graph->app_handle().value : outcome.inner.value;
  });
  return app_side;
}

}  // namespace unstick::objects::captures
