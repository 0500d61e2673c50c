#pragma once

#include "objects/graphs/graph_layout.hpp"
#include "objects/graphs/graph_plan.hpp"
#include "objects/graphs/node_markers.hpp"

namespace unstick::objects {

/// One of the program's graphs, or unstick's copy of one.
///
/// The calls that build a graph are not recorded, since even a faulted instance answers questions about its
/// nodes. Before a switch the graph is read into a `GraphPlan`, and on first use afterwards it is built again
/// from that plan. What the driver can't be asked is kept in `GraphNotes`. Nodes and inner graphs are
/// `GraphPart`s, so that their app handles stay good. Whatever can fail throws `driver::Failure`.
class Graph final : public Object<CUgraph> {
 public:
  /// A copy that only unstick knows of, and that owns no user object or graph memory. Where the driver can't
  /// clone the graph, the copy is only a reading until it is needed.
  static std::shared_ptr<Graph> copy_of(CUgraph driver_side, AppHandle<CUgraph> source = {});

  /// The outermost graph around `graph`, which may be `graph` itself. Null if that is not known.
  static Graph* around(AppHandle<CUgraph> graph);

  /// For any graph of the program's, at any depth.
  static GraphNotes& notes_of(AppHandle<CUgraph> graph);

  /// The part for a node or a graph that is about to be given notes, and lies inside `graph`.
  static std::shared_ptr<GraphPart> part_in(AppHandle<CUgraph> graph, void* driver_side);

  /// `child` now lies in a node of `parent`, and the driver calls it `driver_side`.
  static void mark_moved(AppHandle<CUgraph> child, CUgraph driver_side, AppHandle<CUgraph> parent);

  /// `source` is the graph that this one was cloned from, if any.
  Graph(CUgraph driver_side, bool is_public, AppHandle<CUgraph> source = {});
  ~Graph() override;

  /// Does nothing unless the graph was used in the current instance. Returns what can't be carried.
  std::vector<std::string> read(Owners& owners);

  /// By the last reading.
  const std::vector<std::string>& uncarried() const { return uncarried_; }

  /// Whether the driver has the graph, and may be asked about its nodes.
  bool can_be_asked() const { return is_built() && !is_forgotten_; }

  /// The program has just passed the graph to a call, which may have given it work of the current context, or
  /// any kernel that has been put in a graph so far.
  void mark_used();
  void record_context(const Context* context);

  /// By the last reading. The driver would refuse to make such a node again.
  bool names_freed_memory() const;

  /// By the last reading too. A launch with no name stands for what the reading lacks. With `markers`, only
  /// those that may have been running are listed.
  void list_launches(std::vector<NodeLaunch>& into, const NodeMarkers* markers = nullptr) const;

  /// Lists the launch of this graph's twin of `node`, as it is with other `parameters`.
  void list_changed(AppHandle<CUgraphNode> node, const NodePlan& parameters, std::vector<NodeLaunch>& into);

  /// Builds the graph, and says whether that worked.
  bool can_be_built();

  /// The parts that unstick knows of.
  const GraphPart::Set& parts() const { return parts_; }

  /// This graph's clone of `node`, if any.
  std::shared_ptr<GraphPart> twin_of(AppHandle<CUgraphNode> node);

  /// Whether the driver still knows what the graph was cloned from.
  bool is_original() const { return is_clone_ && first_generation_ == driver::generation(); }
  bool has_source() const { return !source_.expired(); }

  /// Finds the twins of all the source's nodes, while the driver can say. The source must have been read.
  void find_twins();

  /// For a graph that has yet to be built again: gives a node other parameters, or another child.
  void replace(const GraphPart& node, const NodePlan& parameters, const Graph* child);

  /// The driver would crash if asked about a node of a context that has ended, so a graph that may have such
  /// a node is neither read nor carried. With `abandon` the same goes for any graph that can't be carried.
  void forget(const Context& context, bool abandon);

  /// The driver would crash, too, if asked about a node whose kernel has been unloaded. So if any graph may
  /// have a kernel of `code`, `unload` is put off until those graphs have gone, and this is true.
  static bool put_off_unloading(Code& code, const std::function<void()>& unload);

  GraphNotes notes;
  std::optional<GraphLayout> layout;  ///< Once the graph has a node that allocates or frees.

 private:
  struct Reading {
    Owners& owners;
    bool is_of_source = false;  ///< The graph that is read is another's, and keeps its parts.
    bool is_in_child = false;
  };

  CUgraph rebuild() override;
  void take_reading(CUgraph driver_side, Reading reading);
  GraphPlan read_plan(CUgraph driver_side, const GraphNotes& its_notes, Reading reading);
  GraphPlan::Node read_node(CUgraphNode driver_side, Reading reading);
  void read_inner(CUgraphNode driver_side, GraphPlan::Node& node, Reading reading);
  std::shared_ptr<GraphPart> part_for(void* driver_side, Reading reading);
  std::shared_ptr<GraphPart> adopt(void* driver_side);

  const bool is_public_;
  const driver::Generation first_generation_ = driver::generation();
  const std::weak_ptr<Graph> source_;
  std::map<CUgraphNode, std::shared_ptr<GraphPart>> twins_;
  bool is_clone_ = true;
  bool is_carried_ = true;
  bool is_forgotten_ = false;
  GraphPlan plan_;
  std::vector<std::string> uncarried_;
  GraphPart::Set parts_;

  // Under the lock of all graphs.
  std::set<const Context*> contexts_;
  uint64_t last_used_ = 0;
  std::vector<std::shared_ptr<void>> unloadings_;
};

}  // namespace unstick::objects
