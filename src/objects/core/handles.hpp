#pragma once

#include "driver/instance.hpp"

/// The values of app handles. No two live objects share a value, whatever their types, since a function
/// without a signature has only the value to go by.
namespace unstick::objects {

namespace handles {

/// The driver's own value if it is free, and otherwise one that no address can equal.
uint64_t claim(uint64_t driver_side);
void give_up(uint64_t app_side);
bool is_taken(uint64_t value);
std::vector<uint64_t> all();

namespace detail {
inline std::atomic<uint64_t> minted = 0;
}

}  // namespace handles

/// Until this is true, every app handle equals its driver handle.
inline bool handles_differ() {
  return driver::generation() != 0 || handles::detail::minted.load(std::memory_order_relaxed) != 0;
}

}  // namespace unstick::objects
