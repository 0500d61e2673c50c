#pragma once

#include "deadline/running.hpp"
#include "lost_work/progress.hpp"

/// The launches that may be at fault. With tracing, they are the launches that were running. Without, they
/// are the launches in the streams' logs that lie between the marks which each stream had come to. A graph
/// stands for its kernels. The graphs must have been read.
namespace unstick::diagnose {

struct Candidate {
  objects::LaunchRecord record;  ///< Of a kernel that has a name.
  bool in_graph = false;
  size_t queued_behind = 0;
  bool is_changed_node = false;
};

struct Candidates {
  /// `only_running` leaves out the nodes of a graph that its markers rule out.
  void add(const objects::LaunchRecord& record, size_t queued_behind, bool only_running);

  std::vector<Candidate> all;
  bool is_complete = true;
  bool may_be_copy = false;  ///< Memory was unmapped while a copy or a fill was unfinished.
};

/// For a fault, the first queued first.
Candidates find_candidates(const std::vector<std::shared_ptr<objects::Timeline>>& timelines);

}  // namespace unstick::diagnose
