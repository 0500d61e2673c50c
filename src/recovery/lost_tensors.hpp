#pragma once

#include <atomic>
#include <optional>

#include "objects/core/recovery_blocker.hpp"

/// Keeps a PyTorch program from reading what a fault took.
///
/// When PyTorch first allocates, unstick begins to follow its blocks (`lost_work/blocks.hpp`), and at the
/// next launch it runs the modules of python/hooks, which are built into this library. After a fault, no call
/// returns the error before those have searched for the lost tensors and made them raise. The first such
/// search also puts off the cut, so that no thread's work runs on a lost tensor meanwhile.
namespace unstick::recovery::lost_tensors {

/// This thread's call is about to allocate device memory. True if the memory will be one of PyTorch's blocks.
bool before_allocation();

namespace detail {
inline std::atomic<bool> is_install_due = false;
}

inline bool is_install_due() { return detail::is_install_due.load(std::memory_order_relaxed); }

/// Call both outside any call. They do nothing where the thread holds a lock that the hooks may need. Every
/// thread waits in `install`, so that none has a tensor to change until the hooks are in place. If the search
/// fails, the result is why. A thread that `has_error` is getting it from this call; another only awaits the
/// cut.
void install();
std::optional<std::string> search(bool has_error);

/// If that is due, has the hooks watch the blocks on this thread's stack. Until they do, a change that is
/// lost there raises. An extension that keeps the interpreter's lock can't wait for them, so its blocks are
/// put off until a Python thread is in a wait without that lock, and calls the second.
void watch_try_blocks(bool is_called_by_hooks = false);
void catch_up_on_watch();

/// Whether PyTorch's allocator has told of any block.
bool has_had_report();

/// From now on, the hooks judge each error that a lost tensor raises, as they do a fault's. False if
/// that of their self-test went unheard.
bool judge_refusals();

/// A lost tensor is about to raise on this thread. If it must be judged and can't be, the result is why.
std::optional<std::string> before_refusal();

/// Set if the hooks are needed, and don't work or have missed work. That is for good: they also follow
/// passes, steps and operations, whose state no later wait can make up for.
std::optional<objects::RecoveryBlocker> blocker();

}  // namespace unstick::recovery::lost_tensors
