#pragma once

#include "state/function.hpp"

/// Saves the variables that kernels write. A module can't be read after a fault, so this is done at good
/// waits; a fault then loses nothing unless a writer has been launched since. Whatever can fail throws
/// `driver::Failure`.
namespace unstick::state::kernel_writes {

/// A kernel that can write more than this is not followed at waits, which it would slow too much.
inline constexpr size_t most_bytes = size_t{256} << 10;

/// Only after the launch has been stamped on its stream.
void note_launched(Kernel& kernel, CUdevice device);
void note_in_graph(Function& function, bool is_graph_known = true);

namespace detail {
inline std::atomic<bool> any_unsaved = false;
void save_unsaved();
}  // namespace detail

inline void after_good_wait() {
  if (detail::any_unsaved.load(std::memory_order_relaxed)) detail::save_unsaved();
}

void forget(const Code& code);

/// Saves every variable that may have been written. All work must have finished.
void save_all();

/// Reads one of the large modules whose kernels have been launched. False if none is left. For a thread
/// outside the door.
bool read_ahead();

}  // namespace unstick::state::kernel_writes
