#pragma once

#include "diagnose/candidates.hpp"

namespace unstick::recovery {

/// Judges PyTorch's blocks and tasks by how far each stream is known to have come: from waits, from its
/// marker, and from the `suspects` of the fault. Call under an `ExclusiveScope`, while the faulted instance
/// is current.
void find_lost_blocks(const std::vector<std::shared_ptr<objects::Timeline>>& streams,
                      const diagnose::Candidates& suspects);

}  // namespace unstick::recovery
