#pragma once

#include <atomic>
#include <cstdint>

/// One counter puts work, waits and faults in order. A position on a stream is a reading of that counter.
namespace unstick::objects {

using Tick = uint64_t;

namespace detail {
/// On a cache line of its own, since all threads write it.
struct alignas(64) Clock {
  std::atomic<Tick> ticks = 1;
};
inline Clock clock;
}  // namespace detail

inline Tick now() { return detail::clock.ticks.load(); }

/// A moment later than every reading so far.
inline Tick tick() { return ++detail::clock.ticks; }

/// A moment earlier than every reading from here on.
inline Tick until_now() { return tick() - 1; }

}  // namespace unstick::objects
