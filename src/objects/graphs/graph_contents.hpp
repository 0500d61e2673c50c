#pragma once

#include "objects/graphs/graph.hpp"
#include "objects/graphs/launch_hold.hpp"

namespace unstick::objects {

/// What a graph of the program's owns, with the graphs inside it. Its executables and clones own the same.
struct GraphContents {
  GraphContents() = default;

  /// Throws `driver::Failure`.
  GraphContents(AppHandle<CUgraph> graph, CUgraph driver_side);

  Owned owned() const;

  GraphNotes::References references;
  GraphBlockers blockers;
  GraphAllocations allocations;  ///< All that its nodes allocate or free.
  graph_memory::Effects effects;
};

}  // namespace unstick::objects
