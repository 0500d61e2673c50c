#pragma once

#include <optional>

#include "driver/api.hpp"
#include "objects/graphs/graph_blockers.hpp"

namespace unstick::objects {

class Context;
class GraphPart;
class UserObject;
struct GraphAllocation;

/// What the driver can't be asked about a graph or a node, and so is recorded when the program says it.
struct GraphNotes {
  /// A conditional handle. Kernels hold its value, so a rebuilt graph must be given the same value.
  struct Condition {
    CUgraphConditionalHandle handle;
    Context* context;
    unsigned initial;
    unsigned flags;
    uint64_t order;  ///< Among all that the program has made.
  };

  struct Conditional {
    CUgraphConditionalHandle handle;
    CUgraphConditionalNodeType type;
    Context* context;
    std::vector<std::shared_ptr<GraphPart>> bodies = {};
    std::vector<CUgraph> app_bodies = {};  ///< The array that the program was given.
  };

  using References = std::map<std::shared_ptr<UserObject>, uint64_t>;

  GraphBlockers blockers;

  // Of a graph.
  std::vector<Condition> conditions;
  References references;

  // Of a node. To the driver, a node that allocates or frees is empty.
  std::optional<Conditional> conditional;
  std::shared_ptr<GraphAllocation> allocates;
  std::shared_ptr<GraphAllocation> frees;
};

}  // namespace unstick::objects
