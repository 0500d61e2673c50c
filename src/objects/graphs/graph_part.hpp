#pragma once

#include <set>

#include "objects/core/registry.hpp"
#include "objects/graphs/graph_notes.hpp"

namespace unstick::objects {

/// A node, or the graph inside one. A part is made again with its graph. The program holds the driver's own
/// values for these, and unstick learns of most only when it reads the graph at a switch.
class GraphPart final : public Object<void*> {
 public:
  using Owner = Object<CUgraph>;  ///< Always a `Graph`.
  using Set = std::set<std::shared_ptr<GraphPart>>;

  /// The part that the current instance calls `driver_side`. The part is listed for the program only if
  /// `is_public`.
  static std::shared_ptr<GraphPart> of(void* driver_side, Owner* owner, bool is_public);

  /// Null if unstick has not learnt of the part.
  static std::shared_ptr<GraphPart> find(void* driver_side);

  /// As `of`, for a part of the program's that is about to be given notes. A part with no owner is a stray,
  /// which has to be looked for when a graph is destroyed.
  static std::shared_ptr<GraphPart> for_notes(void* driver_side, Owner* owner);

  /// Neither goes back to false.
  static bool any_have_notes() { return any_have_notes_; }
  static bool any_strays() { return any_strays_; }

  /// Throws `driver::Failure`.
  static void* driver_handle_for(void* app_side) {
    return registry<GraphPart>().driver_handle_for({app_side});
  }
  static void* app_handle_for(void* driver_side);

  /// The parts that belong to no graph have ended with the instance.
  static void forget_instance();

  /// Runs a call that frees `parts`, whose values the driver may give to another thread's new nodes at once.
  static CUresult while_freeing(const Set& parts, FunctionRef<CUresult()> in_driver);

  explicit GraphPart(void* driver_side) : Object(driver_side) {}

  /// A part that no instance has yet.
  explicit GraphPart(Owner& owner) : owner_(&owner) {}

  /// The outermost graph around the part, if that is known.
  Owner* owner() const { return owner_; }
  void set_owner(Owner* owner);

  static void mark_made(const std::shared_ptr<GraphPart>& part, void* driver_side);
  void mark_unmade();
  void forget();

  GraphNotes notes;
  Set within;  ///< The graphs inside a node and all in those, by the last reading.

 private:
  void* rebuild() override;

  static inline std::atomic<bool> any_have_notes_ = false;
  static inline std::atomic<bool> any_strays_ = false;

  Owner* owner_ = nullptr;
};

}  // namespace unstick::objects
