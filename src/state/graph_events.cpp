#include "state/graph_events.hpp"

#include "state/graph_part.hpp"
#include "state/graph_shape.hpp"

namespace unstick::state {

GraphEvents::GraphEvents(CUgraph real_source) {
  Owners owners = Owners::of_current_instance();
  read(real_source, owners, slots_, &places_);
}

void GraphEvents::read(CUgraph real, Owners& owners, std::vector<Slot>& slots, Places* places) {
  for (CUgraphNode node : graph_shape::in_pairing_order(real)) {
    const size_t first = slots.size();
    const CUgraphNodeType type = graph_shape::type_of(node);
    for (CUgraph each : graph_shape::graphs_in(node, type)) read(each, owners, slots, places);
    if (graph_shape::is_event(type))
      slots.push_back({owners.of<Event>(NodePlan::read(node).eventWait.event),
                       type == CU_GRAPH_NODE_TYPE_EVENT_RECORD ? Use::records : Use::waits});
    if (places != nullptr && slots.size() > first) places->emplace(GraphPart::held_for(node), first);
  }
}

void GraphEvents::overwrite(size_t first, CUgraph real) {
  Owners owners = Owners::of_current_instance();
  std::vector<Slot> fresh;
  read(real, owners, fresh, nullptr);
  for (Slot& each : fresh) slots_.at(first++) = std::move(each);
}

void GraphEvents::note_updated(CUgraph real_graph) {
  if (!slots_.empty()) overwrite(0, real_graph);
}

void GraphEvents::note_event(Held<CUgraphNode> node, const std::weak_ptr<Event>& event) {
  if (const auto place = places_.find(node.value); place != places_.end())
    slots_[place->second].event = event;
}

void GraphEvents::note_child(Held<CUgraphNode> node, CUgraph real_child) {
  if (const auto place = places_.find(node.value); place != places_.end())
    overwrite(place->second, real_child);
}

void GraphEvents::for_each(Use use, FunctionRef<void(Event&)> visit) const {
  for (const Slot& each : slots_) {
    if (const auto event = each.use == use ? each.event.lock() : nullptr) visit(*event);
  }
}

}  // namespace unstick::state
