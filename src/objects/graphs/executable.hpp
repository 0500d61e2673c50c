#pragma once

#include "objects/graphs/graph_contents.hpp"
#include "objects/graphs/graph_events.hpp"
#include "objects/graphs/graph_shape.hpp"

namespace unstick::objects {

/// An executable graph. The driver's executable can't be read, and its source graph may since have changed or
/// gone. So this object keeps a copy of the source, a copy of the last graph that updated it, and the changes
/// to single nodes since. Whatever can fail throws `driver::Failure`.
class Executable final : public Object<CUgraphExec> {
 public:
  /// A driver's executable that was made from a marked clone of its graph.
  struct Marked {
    CUgraphExec driver_side = nullptr;
    std::unique_ptr<NodeMarkers> markers = nullptr;
    NodeMarkers::Clone clone = nullptr;
  };

  /// All is null without `--trace`, or if the graph can't be marked. `context` is current, or null.
  static Marked instantiate_marked(CUgraph graph, const Owned& owned, cuuint64_t flags, Context* context);

  /// Nothing if the executable has no markers. The nodes in `outcome` are those of `graph`, a driver handle.
  std::optional<CUresult> update_marked(CUgraph graph, const Owned& owned,
                                        CUgraphExecUpdateResultInfo& outcome);

  Executable(Marked made, AppHandle<CUgraph> source, CUgraph driver_source, GraphContents contents,
             cuuint64_t flags, Context* context);

  /// The driver handle of a node of the source graph.
  CUgraphNode driver_node(AppHandle<CUgraphNode> node);

  void mark_updated(AppHandle<CUgraph> graph, CUgraph driver_graph, GraphContents contents);
  void record_parameters(AppHandle<CUgraphNode> node, const CUgraphNodeParams& parameters);
  void record_child(AppHandle<CUgraphNode> node, CUgraph driver_child, Owned of_child);
  void mark_enabled(AppHandle<CUgraphNode> node, unsigned is_enabled);

  const GraphEvents& events() const { return events_; }

  /// Whether this is the one executable that may use the addresses of this layout.
  bool uses(const GraphLayout& layout) const { return layout.user.lock() == layout_use_; }

  /// False while graph memory that the executable allocates is still allocated, or some that it frees is not.
  /// After a lost launch, the program may go on as if the launch had run or as if it had not.
  bool may_launch() const;

  /// Before a launch. The driver doesn't know that an earlier executable may still be running in the same
  /// addresses.
  void follow_earlier_user(Stream& stream);

  /// `may_be_lost`: in a way that `last_launch` will not be marked for.
  void mark_launched(Stream* stream, bool may_be_lost);

  /// No other graph ever has this revision, nor this graph once it may launch other kernels.
  uint64_t revision() const { return revision_; }

  /// What the graph of that revision may launch, after `read_all`. A launch with no name stands for any
  /// others.
  static std::vector<NodeLaunch> launches_of(uint64_t revision, bool only_running);

  /// Reads every graph, the program's own first.
  static RecoveryBlockers read_all();

  /// See `Graph::forget`.
  static void forget(const Context& context, bool abandon);

  const std::shared_ptr<Timings> timings = std::make_shared<Timings>();
  const graph_shape::Traits traits;
  EventProgress last_launch;  ///< The driver puts each launch behind the last, on whatever stream.

 private:
  struct Change {
    std::optional<NodePlan> parameters;
    std::shared_ptr<Graph> child;
    std::optional<unsigned> is_enabled;
    Owned of_child = {};
  };

  CUgraphExec rebuild() override;
  CUgraphExec instantiate(Graph& graph);
  std::optional<CUresult> update_marked(CUgraphExec driver_side, CUgraph graph, const Owned& owned,
                                        CUgraphExecUpdateResultInfo& outcome) const;
  CUgraphNode as_instantiated(CUgraphNode driver_side) const;
  void apply_changes(CUgraphExec driver_side);
  std::vector<std::string> read(Owners& owners);
  Change& change_of(AppHandle<CUgraphNode> node);
  std::shared_ptr<Graph> copy_of(CUgraph driver_side, AppHandle<CUgraph> source = {});
  void take_contents(AppHandle<CUgraph> graph, GraphContents contents);
  Owned owned() const;

  static inline std::atomic<uint64_t> revisions = 0;

  std::atomic<uint64_t> revision_ = ++revisions;
  const driver::Generation first_generation_ = driver::generation();
  Context* const context_;
  const cuuint64_t flags_;  // As they were given: the driver doesn't report them all.
  std::shared_ptr<Graph> origin_, latest_;
  GraphBlockers blockers_;
  GraphContents contents_;            // Of the graph that this was last made or updated from.
  GraphAllocations named_by_origin_;  // The driver would refuse to build a copy from memory that is gone.
  std::shared_ptr<void> layout_use_;
  std::shared_ptr<Position> last_use_;
  Position earlier_use_;  // Threads may launch at once, so `last_launch.mutex` guards this and `*last_use_`.
  bool is_forgotten_ = false;

  std::map<CUgraphNode, Change> changes_;
  GraphEvents events_;
  std::unique_ptr<NodeMarkers> markers_;
  NodeMarkers::Clone marked_;  // The driver knows the executable's nodes as this graph's.
};

}  // namespace unstick::objects
