#pragma once

#include "state/graph.hpp"
#include "state/launch_hold.hpp"

namespace unstick::state {

/// What a graph of the program's owns, with the graphs inside it. Its executables and clones own that too.
struct GraphContents {
  GraphContents() = default;

  /// Throws `driver::Failure`.
  GraphContents(Held<CUgraph> graph, CUgraph real);

  Owned owned() const;

  GraphNotes::References references;
  GraphObstacles obstacles;
  GraphAllocations allocations;  ///< All that its nodes allocate or free.
  graph_memory::Effects effects;
};

}  // namespace unstick::state
