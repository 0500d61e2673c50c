#pragma once

#include "objects/graphs/node_plan.hpp"

namespace unstick::objects {

/// The events that a launch of an executable graph waits for or records. The driver can't be asked for them,
/// so each change is followed as it is made. Whatever reads a graph throws `driver::Failure`.
class GraphEvents {
 public:
  /// For a graph that has no event nodes, and so can never get any.
  GraphEvents() = default;
  explicit GraphEvents(CUgraph driver_source);

  void mark_updated(CUgraph driver_graph);

  /// `node` is one of the source's, at any depth, however often the executable has been updated since.
  void record_event(AppHandle<CUgraphNode> node, const std::weak_ptr<Event>& event);
  void record_child(AppHandle<CUgraphNode> node, CUgraph driver_child);

  enum class Use { waits, records };
  void for_each(Use use, FunctionRef<void(Event&)> visit) const;

  /// An update pairs exit nodes in an order that the driver doesn't show. So if a node is changed after an
  /// update, the event that it replaced is not known, and `for_each` visits all that a launch might use.
  bool is_guessed() const { return !displaced_.empty(); }

 private:
  struct Slot {
    std::weak_ptr<Event> event;
    Use use;
    bool is_changed = false;  ///< Since the last update.
  };
  using Places = std::unordered_map<void*, size_t>;

  static void read(CUgraph driver_side, Owners& owners, std::vector<Slot>& slots, Places* places);
  void replace(size_t index, const std::weak_ptr<Event>& event);
  void overwrite(size_t first, CUgraph driver_side);

  /// One for each event node, in the order of pairing, with a child graph's together.
  std::vector<Slot> slots_;
  /// The first slot of each of the source's nodes that has any, by app handle.
  Places places_;
  bool is_pairing_unknown_ = false;
  std::vector<Slot> displaced_;
};

}  // namespace unstick::objects
