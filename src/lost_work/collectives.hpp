#pragma once

#include "objects/core/timeline.hpp"

/// Which communicators have lost a collective. No CUDA calls.
///
/// Ranks pair their collectives only by order. After one is lost, this rank's next would be paired with the
/// one that the others are still in, and mix the data of different steps. So such a communicator is broken,
/// and runs nothing more. A communicator is known by the address of its state on the GPU, until that memory
/// is freed.
///
/// A graph is not searched for its collectives: once a communicator has been captured, every graph's launch
/// counts as one of its own.
namespace unstick::lost_work::collectives {

using Communicator = uint64_t;
constexpr Communicator all_in_graphs = 0;

namespace detail {
inline std::atomic<bool> is_any_in_graphs = false;
}

inline bool is_any_in_graphs() { return detail::is_any_in_graphs.load(std::memory_order_relaxed); }

void record_captured(Communicator communicator);
void record_queued(Communicator communicator, objects::Timeline& stream);
void record_dropped(Communicator communicator);

/// Call under an `ExclusiveScope`, before the lost work is accounted for.
void record_fault();

bool is_broken(Communicator communicator);
bool is_any_broken();

/// How many threads are launching one. That can take long, and their communicators must not be freed
/// meanwhile.
inline std::atomic<int> launching = 0;

/// While this is set, the ranks will agree on whether a step counts, and replace their communicators if not.
inline std::atomic<bool> will_be_repaired = false;

}  // namespace unstick::lost_work::collectives
