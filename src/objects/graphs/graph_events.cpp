#include "objects/graphs/graph_events.hpp"

#include "objects/graphs/graph_part.hpp"
#include "objects/graphs/graph_shape.hpp"

namespace unstick::objects {

GraphEvents::GraphEvents(CUgraph driver_source) {
  Owners owners = Owners::of_current_instance();
  read(driver_source, owners, slots_, &places_);
}

void GraphEvents::read(CUgraph driver_side, Owners& owners, std::vector<Slot>& slots, Places* places) {
  for (CUgraphNode node : graph_shape::in_pairing_order(driver_side)) {
    const size_t first = slots.size();
    const CUgraphNodeType type = graph_shape::type_of(node);
    for (CUgraph each : graph_shape::graphs_in(node, type)) read(each, owners, slots, places);
    if (graph_shape::is_event(type))
      slots.push_back({owners.of<Event>(NodePlan::read(node).eventWait.event),
                       type == CU_GRAPH_NODE_TYPE_EVENT_RECORD ? Use::records : Use::waits});
    if (places != nullptr && slots.size() > first) places->emplace(GraphPart::app_handle_for(node), first);
  }
}

void GraphEvents::replace(size_t index, const std::weak_ptr<Event>& event) {
  if (is_pairing_unknown_ && !std::exchange(slots_.at(index).is_changed, true))
    displaced_.push_back(slots_[index]);
  slots_.at(index).event = event;
}

void GraphEvents::overwrite(size_t first, CUgraph driver_side) {
  Owners owners = Owners::of_current_instance();
  std::vector<Slot> fresh;
  read(driver_side, owners, fresh, nullptr);
  for (const Slot& each : fresh) replace(first++, each.event);
}

void GraphEvents::mark_updated(CUgraph driver_graph) {
  if (slots_.empty()) return;
  is_pairing_unknown_ = false;
  overwrite(0, driver_graph);
  for (Slot& each : slots_) each.is_changed = false;
  displaced_.clear();
  is_pairing_unknown_ = slots_.size() > 1 && graph_shape::has_several_exits(driver_graph);
}

void GraphEvents::record_event(AppHandle<CUgraphNode> node, const std::weak_ptr<Event>& event) {
  if (const auto place = places_.find(node.value); place != places_.end()) replace(place->second, event);
}

void GraphEvents::record_child(AppHandle<CUgraphNode> node, CUgraph driver_child) {
  if (const auto place = places_.find(node.value); place != places_.end())
    overwrite(place->second, driver_child);
}

void GraphEvents::for_each(Use use, FunctionRef<void(Event&)> visit) const {
  for (const auto* slots : {&slots_, &displaced_}) {
    for (const Slot& each : *slots) {
      if (const auto event = each.use == use ? each.event.lock() : nullptr) visit(*event);
    }
  }
}

}  // namespace unstick::objects
