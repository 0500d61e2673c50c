#pragma once

#include "driver/python_frames.hpp"
#include "lost_work/queuer.hpp"

/// Whose launch it is, where threads or asyncio tasks share a stream. Python's attempts ask this.
namespace unstick::lost_work::tasks {

using Task = uint64_t;

/// For a launch from before any attempt, or by a thread that works for another.
inline constexpr Task anyone = 0;

namespace detail {
inline std::atomic<bool> are_followed = false;
}

inline bool are_followed() { return detail::are_followed.load(std::memory_order_relaxed); }
inline void follow() { detail::are_followed = true; }

inline Task current() {
  Queuer& queuer = Queuer::self();
  if (queuer.as_owner() == nullptr) return anyone;
  const uint64_t context = driver::python_frames::context();
  return context != 0 ? context : address_of(&queuer);
}

}  // namespace unstick::lost_work::tasks
