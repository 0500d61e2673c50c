#pragma once

/// What a started copy takes from the process. Like the real driver it never gives any of it back, not
/// even when it is unloaded.
namespace sim {

/// A thread, descriptors, a thread-specific key, address space and heap blocks.
void take_footprint();

/// Gives the calling thread a value under that key. Its destructor is code of this copy.
void mark_thread();

/// Has the copy's thread look at the queue.
void wake_own_thread();

}  // namespace sim
