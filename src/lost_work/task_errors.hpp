#pragma once

#include <vector>

#include "lost_work/place.hpp"
#include "lost_work/tasks.hpp"

/// The tracker gives a thread one error, but in asyncio many tasks share the thread. So in a PyTorch program
/// each task that has lost work is owed an error of its own, which its next wait gets.
namespace unstick::lost_work::task_errors {

/// These are for the calling task. Call the first two inside a `CallScope`.
void record_work(objects::Timeline& timeline, Place::Point point);
void record_rejected_work();

bool is_owed();

/// Whether the task was owed an error. It no longer is.
bool take();

namespace detail {
inline std::atomic<bool> is_any_owed = false;
}

inline bool is_any_owed() { return detail::is_any_owed.load(std::memory_order_relaxed); }

/// Call under an `ExclusiveScope`.
void record_fault(FunctionRef<bool(const Place&)> has_finished);

/// A task is known by an address, so one that has ended must be forgotten.
std::vector<tasks::Task> all_owed();
void forget(tasks::Task task);

}  // namespace unstick::lost_work::task_errors
