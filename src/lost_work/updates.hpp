#pragma once

#include <span>

#include "lost_work/place.hpp"
#include "lost_work/targets.hpp"
#include "support/function_ref.hpp"

/// What a thread that trains with no optimiser has changed in place. No CUDA calls.
///
/// Nothing marks the start or the end of an update by hand. So from one backward pass's start to the next,
/// which is a round, the thread's changes are kept, and after a fault python/hooks asks about those of the
/// weights.
namespace unstick::lost_work::updates {

/// python/hooks has the same layout.
struct Change {
  uint64_t round = 0;     ///< 0 if there has been none.
  uint64_t previous = 0;  ///< The last round before it in which the memory was changed.
  uint32_t count = 0;     ///< Of the operations that PyTorch reported in each of those rounds.
  uint32_t previous_count = 0;
  bool is_lost = false;
  bool is_recent = false;  ///< At the fault, so the update may have been under way.
  bool is_hidden = false;  ///< It is made by compiled code or in a graph, so nothing shows how far it came.
};

namespace detail {
inline thread_local uint64_t round = 0;
}

/// For the calling thread. Round 0 ends the watch.
inline void begin_round(uint64_t round) { detail::round = round; }
bool is_watched();

/// Between these two, the engine's threads are in the caller's round.
void begin_pass();
void end_pass();

/// python/hooks tests the reports in the first round, with a tensor on the host, which is no block.
inline bool is_self_test() { return detail::round == 1; }

/// The thread's latest work changes the memory at `starts`, or later work will if `is_ahead`.
void record_changes(std::span<const uint64_t> starts, bool is_ahead);

/// Its latest work may change the blocks that hold those addresses.
void record_foreign_launch(const Targets& given);

/// Call under an `ExclusiveScope`.
void record_fault(FunctionRef<bool(const Place&)> has_finished);

/// The latest change to that memory by PyTorch, whose kernel is null, and by each parameter of each foreign
/// kernel. A loss is given once.
void take_changes(uint64_t start,
                  FunctionRef<void(const std::string* kernel, unsigned parameter, const Change&)> visit);

}  // namespace unstick::lost_work::updates
