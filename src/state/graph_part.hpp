#pragma once

#include <set>

#include "state/graph_notes.hpp"
#include "state/registry.hpp"

namespace unstick::state {

class Graph;

/// A node, or the graph inside one. It is made again with the graph that it belongs to. The program holds the
/// driver's own values for these, and unstick learns of most only when it reads the graph at a switch.
class GraphPart final : public Object<void*> {
 public:
  using Set = std::set<std::shared_ptr<GraphPart>>;

  /// The part that the current instance calls `real`. It is listed for the program only if `is_public`.
  static std::shared_ptr<GraphPart> of(void* real, Graph* owner, bool is_public);

  /// Null if unstick has not learnt of it.
  static std::shared_ptr<GraphPart> find(void* real);

  /// As `of`, for a part of the program's that is about to be given notes. With no owner it is a stray, which
  /// has to be looked for when a graph is destroyed.
  static std::shared_ptr<GraphPart> for_notes(void* real, Graph* owner);

  /// Each stays true once it is.
  static bool any_have_notes() { return any_have_notes_; }
  static bool any_strays() { return any_strays_; }

  /// Throws `driver::Failure`.
  static void* real_for(void* held) { return registry<GraphPart>().real_for({held}); }
  static void* held_for(void* real);

  /// Those that belong to no graph have ended with the instance.
  static void forget_instance();

  /// Runs a call that frees these, whose values the driver may give to another thread's new nodes at once.
  static CUresult while_freeing(const Set& parts, FunctionRef<CUresult()> in_driver);

  explicit GraphPart(void* real) : Object(real) {}

  /// One that no instance has yet.
  explicit GraphPart(Graph& owner) : owner_(&owner) {}

  /// The outermost graph around it, if that is known.
  Graph* owner() const { return owner_; }
  void set_owner(Graph* owner);

  static void note_made(const std::shared_ptr<GraphPart>& part, void* real);
  void note_unmade();
  void forget();

  GraphNotes notes;
  Set within;  ///< The graphs inside a node and all in those, by the last reading.

 private:
  void* rebuild() override;

  static inline std::atomic<bool> any_have_notes_ = false;
  static inline std::atomic<bool> any_strays_ = false;

  Graph* owner_ = nullptr;
};

}  // namespace unstick::state
