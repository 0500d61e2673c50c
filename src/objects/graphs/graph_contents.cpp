#include "objects/graphs/graph_contents.hpp"

#include "objects/graphs/graph_shape.hpp"
#include "objects/graphs/user_object.hpp"

namespace unstick::objects {

GraphContents::GraphContents(AppHandle<CUgraph> graph, CUgraph driver_side) {
  std::map<std::shared_ptr<GraphAllocation>, int> balance;
  const auto add = [&](const GraphNotes& notes) {
    for (const auto& [object, count] : notes.references) references[object] += count;
    blockers.add(notes.blockers);
    if (notes.allocates) ++balance[notes.allocates];
    if (notes.frees) --balance[notes.frees];
  };
  if (const Graph* known = registry<Graph>().find(graph)) add(known->notes);
  if (driver_side == nullptr || !GraphPart::any_have_notes()) return;
  for (const auto& part : graph_shape::parts_in(driver_side)) add(part->notes);
  for (const auto& [allocation, change] : balance) {
    allocations.push_back(allocation);
    if (change > 0) effects.left_allocated.push_back(allocation);
    if (change < 0) effects.freed.push_back(allocation);
  }
}

Owned GraphContents::owned() const {
  Owned all(allocations.begin(), allocations.end());
  for (const auto& [object, count] : references) all.push_back(object);
  return all;
}

}  // namespace unstick::objects
